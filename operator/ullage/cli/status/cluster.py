"""Reads and follows LLMDeployments, and says what to do when the cluster refuses."""

import asyncio
import difflib
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from http import HTTPStatus

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.cli.pod_access import PodAccess, pod_access
from ullage.cli.status.live import LiveReader
from ullage.cli.status.output import Printer
from ullage.cli.status.snapshot import LiveLoad, Selection, Snapshot
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.informer import Informer
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.kubeconfig import Cluster

_FRAME_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0
_ONE_GROUP = ("", "")


async def read(cluster: Cluster, selection: Selection) -> list[Snapshot]:
    async with pod_access(cluster) as access:
        deployments = await find(access.kube, cluster, selection)
        reader = _live_reader(access, selection)
        return _with(await reader.read() if reader else None, deployments)


async def find(kube: Kube, cluster: Cluster, selection: Selection) -> list[Snapshot]:
    """Even one deployment is found in a list, where a 404 can only mean a missing CRD."""
    try:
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
                async for resources, live in frames:
                    if deployments is None:
                        _require_named(resources, cluster, selection)
                    deployments = _with(live, _selected(resources, selection))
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


async def _frames(
    cluster: Cluster, selection: Selection
) -> AsyncGenerator[tuple[list[Json], LiveLoad | None]]:
    """What exists and its load, a few times a second, until the connection fails."""
    async with pod_access(cluster) as access:
        informer = Informer(
            access.kube,
            LLM_DEPLOYMENT,
            group_of=lambda _: _ONE_GROUP,
            on_change=lambda _: None,
            namespace=selection.namespace,
        )
        tasks = [asyncio.create_task(informer.run_until_failure())]
        if reader := _live_reader(access, selection):
            tasks.append(asyncio.create_task(reader.follow()))
        try:
            while True:
                ended, _ = await asyncio.wait(
                    tasks, timeout=_FRAME_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in ended:
                    task.result()
                if informer.synced.is_set() and (reader is None or reader.latest):
                    yield informer.group(_ONE_GROUP), reader.latest if reader else None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _live_reader(access: PodAccess, selection: Selection) -> LiveReader | None:
    """A list reads no pods, so that it costs one call however long it is."""
    if selection.namespace and selection.name:
        return LiveReader(access, selection.namespace, selection.name)
    return None


def _with(live: LiveLoad | None, deployments: Iterable[Snapshot]) -> list[Snapshot]:
    return [replace(each, live=live) for each in deployments]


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
