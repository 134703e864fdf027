"""Reads and follows LLMDeployments, and says what to do when the cluster refuses."""

import asyncio
import difflib
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from http import HTTPStatus

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.cli.status_output import Printer
from ullage.cli.status_snapshot import Selection, Snapshot
from ullage.kube.client import KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.kubeconfig import Cluster
from ullage.kube.mirror import Mirror

_FRAME_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0
_ONE_GROUP = ("", "")


async def read(cluster: Cluster, selection: Selection) -> list[Snapshot]:
    """Even one deployment is found in a list, where a 404 can only mean a missing CRD."""
    try:
        async with cluster.connected() as kube:
            pages = kube.pages(LLM_DEPLOYMENT, selection.namespace, {})
            resources = [resource async for page in pages for resource in page["items"]]
    except KubeError as error:
        raise Refusal(error.reason, _explain(error, cluster, selection)) from None
    _require_named(resources, cluster, selection)
    return _selected(resources, selection)


async def follow(cluster: Cluster, selection: Selection, printer: Printer) -> None:
    """Only the first read may fail: a server that restarts gives every kind of error."""
    deployments: list[Snapshot] | None = None
    retry_seconds = _FIRST_RETRY_SECONDS
    while True:
        try:
            async with aclosing(_frames(cluster, selection)) as frames:
                async for resources in frames:
                    if deployments is None:
                        _require_named(resources, cluster, selection)
                    deployments = _selected(resources, selection)
                    printer.update(deployments)
                    retry_seconds = _FIRST_RETRY_SECONDS
        except (KubeError, Refusal) as error:
            cause = _explain(error, cluster, selection)
            if deployments is None:
                raise Refusal(error.reason, cause) from None
            # A watch that has only grown too old is no news.
            if not (isinstance(error, KubeError) and error.status == HTTPStatus.GONE):
                printer.update(deployments, f"{cause}. Trying again.")
        await asyncio.sleep(retry_seconds)
        retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)


async def _frames(cluster: Cluster, selection: Selection) -> AsyncGenerator[list[Json]]:
    """What exists, a few times a second, until the connection fails."""
    async with cluster.connected() as kube:
        mirror = Mirror(
            kube,
            LLM_DEPLOYMENT,
            group_of=lambda _: _ONE_GROUP,
            on_change=lambda _: None,
            namespace=selection.namespace,
        )
        mirroring = asyncio.create_task(mirror.run_until_failure())
        try:
            while True:
                await asyncio.wait([mirroring], timeout=_FRAME_SECONDS)
                if mirroring.done():
                    mirroring.result()
                if mirror.synced.is_set():
                    yield mirror.group(_ONE_GROUP)
        finally:
            mirroring.cancel()
            await asyncio.gather(mirroring, return_exceptions=True)


def _selected(resources: Iterable[Json], selection: Selection) -> list[Snapshot]:
    everything = sorted(map(Snapshot.of, resources), key=lambda each: (each.namespace, each.name))
    return [each for each in everything if not selection.name or each.name == selection.name]


def _require_named(resources: Sequence[Json], cluster: Cluster, selection: Selection) -> None:
    names = [resource["metadata"]["name"] for resource in resources]
    if selection.name and selection.name not in names:
        similar = difflib.get_close_matches(selection.name, names, n=1)
        fix = f"did you mean {similar[0]}?" if similar else "`ullage status -A` lists them all"
        place = f"{selection.place} of context {cluster.context}"
        raise Refusal("NotFound", f"no LLMDeployment {selection.name} in {place}; {fix}")


def _explain(error: KubeError | Refusal, cluster: Cluster, selection: Selection) -> str:
    if isinstance(error, Refusal):
        return error.message
    context = f"context {cluster.context}"
    if error.status == HTTPStatus.NOT_FOUND:
        return (
            f"the cluster of {context} has no LLMDeployment CRD; install Ullage's chart there, or "
            "choose another cluster with --context"
        )
    if error.status == HTTPStatus.UNAUTHORIZED:
        return f"the cluster does not accept the credentials of {context}; log in again"
    if error.status == HTTPStatus.FORBIDDEN:
        where = f"in {selection.place}" if selection.namespace else "across the cluster"
        return f"{error.message}; ask for the `view` role {where}, or choose a namespace with -n"
    return f"{context}: {error.message}; check that the cluster is up and within reach"
