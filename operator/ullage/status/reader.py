"""Reads the selected LLMDeployments once, or watches them."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import replace
from http import HTTPStatus

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.kube.errors import KubeError
from ullage.kube.informer import Informer
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.kubeconfig import Cluster
from ullage.kube.llm_deployments import (
    Selection,
    explain_error,
    find_deployments,
    require_named,
    selected,
)
from ullage.kube.pod_access import PodAccess, pod_access
from ullage.status.live_load import LiveLoad, LoadReader
from ullage.status.snapshot import Snapshot

_REFRESH_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0
_ONE_GROUP = ("", "")


async def read_snapshots(cluster: Cluster, selection: Selection) -> list[Snapshot]:
    async with pod_access(cluster) as access:
        resources = await find_deployments(access.kube, cluster.context, selection)
        reader = _load_reader(access, selection)
        return _snapshots(resources, await reader.read() if reader else None)


async def watch_snapshots(
    cluster: Cluster, selection: Selection, on_update: Callable[[list[Snapshot], str | None], None]
) -> None:
    """While the connection is lost, `on_update` gets the last snapshots and the error.

    Only the first read may raise: a server that restarts gives every kind of error.
    """
    snapshots: list[Snapshot] | None = None
    retry_seconds = _FIRST_RETRY_SECONDS
    while True:
        try:
            async with aclosing(_updates(cluster, selection)) as updates:
                async for resources, live in updates:
                    if snapshots is None:
                        require_named(resources, cluster.context, selection)
                    snapshots = _snapshots(selected(resources, selection), live)
                    on_update(snapshots, None)
                    retry_seconds = _FIRST_RETRY_SECONDS
        except (KubeError, Refusal) as error:
            cause = explain_error(error, cluster.context, selection)
            if snapshots is None:
                raise Refusal(error.reason, cause) from None
            # An expired resourceVersion is routine.
            if not (isinstance(error, KubeError) and error.status == HTTPStatus.GONE):
                on_update(snapshots, f"{cause}. Trying again.")
        await asyncio.sleep(retry_seconds)
        retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)


async def _updates(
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
        if reader := _load_reader(access, selection):
            tasks.append(asyncio.create_task(reader.poll()))
        try:
            while True:
                ended, _ = await asyncio.wait(
                    tasks, timeout=_REFRESH_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in ended:
                    task.result()
                if informer.synced.is_set() and (reader is None or reader.latest):
                    yield informer.group(_ONE_GROUP), reader.latest if reader else None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _load_reader(access: PodAccess, selection: Selection) -> LoadReader | None:
    """A list reads no pods, so that it costs one call however long it is."""
    if selection.namespace and selection.name:
        return LoadReader(access, selection.namespace, selection.name)
    return None


def _snapshots(resources: Iterable[Json], live: LiveLoad | None) -> list[Snapshot]:
    snapshots = (replace(Snapshot.of(resource), live=live) for resource in resources)
    return sorted(snapshots, key=lambda each: (each.namespace, each.name))
