"""The operator as a process. Every replica watches, and the one that holds the Lease acts."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial

from prometheus_client import disable_created_metrics

from ullage.api.refusal import Refusal
from ullage.controller.admin import admin_application
from ullage.controller.listener import listen
from ullage.controller.metrics import OperatorMetrics
from ullage.controller.observer import Observer
from ullage.controller.reconciler import Reconciler
from ullage.controller.roster import Roster
from ullage.controller.scraper import Scraper
from ullage.controller.workers import Workers
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.informer import Informer
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.lease import Lease
from ullage.manifests.installation import Installation
from ullage.process.collector import collect_seldom
from ullage.process.listening import listening
from ullage.process.open_files import raise_open_file_limit

_log = logging.getLogger(__name__)

# A stalled watch is given up after one and a half of its periods, and the next needs one more.
_SILENT_PERIODS_OF_A_DEAD_WATCH = 3


@dataclass(frozen=True)
class ServiceSettings:
    namespace: str | None
    agent_namespace: str | None
    admin_port: int | None
    identity: str
    lease_seconds: int
    watch_seconds: int


async def run_operator(installation: Installation, settings: ServiceSettings) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    collect_seldom()
    # It keeps a connection to each pod that it reads.
    raise_open_file_limit()
    async with AsyncExitStack() as stack:
        # A client of its own, so that renewing never waits behind reconciles.
        lease_kube = await Kube.connect()
        lease = _lease(lease_kube, installation, settings)
        kube, scraper = await Kube.connect(settings.watch_seconds, lease.is_held), Scraper()
        for client in (lease_kube, kube, scraper):
            stack.push_async_callback(client.close)
        stack.push_async_callback(lease.release)
        await _check_access(kube, lease, settings.namespace)

        workers, metrics = Workers(), OperatorMetrics()
        roster = Roster(kube, settings.namespace, workers.wake)
        observer = Observer(
            kube,
            scraper,
            settings.namespace,
            workers.wake,
            workers.wake_all,
            settings.agent_namespace,
        )
        reconciler = Reconciler(kube, observer, installation, metrics)
        if settings.admin_port:
            admin = admin_application(
                metrics, lambda: _dead_watch(observer.informers, roster, lease, settings)
            )
            await stack.enter_async_context(
                listening(admin, None, settings.admin_port, "--admin-port")
            )
        # If any of these tasks dies, the process ends and the kubelet restarts it.
        async with asyncio.TaskGroup() as tasks:
            background = [
                tasks.create_task(lease.run()),
                tasks.create_task(observer.run()),
                tasks.create_task(roster.run(settings.watch_seconds)),
                tasks.create_task(_act_in_each_term(lease, roster, workers, reconciler, metrics)),
            ]
            stop = partial(_cancel, background)
            await listen(settings.namespace, settings.watch_seconds, roster.hear, stop)
            stop()


def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()


def _lease(kube: Kube, installation: Installation, settings: ServiceSettings) -> Lease:
    name = f"ullage-{settings.namespace}" if settings.namespace else "ullage"
    namespace = installation.namespace or settings.namespace or "default"
    return Lease(kube, namespace, name, settings.identity, settings.lease_seconds)


async def _check_access(kube: Kube, lease: Lease, namespace: str | None) -> None:
    """kopf would wait in silence for a resource that is not installed."""
    try:
        async with aclosing(kube.pages(LLM_DEPLOYMENT, namespace, {}, only_metadata=True)) as pages:
            await anext(pages)
    except KubeError as error:
        fix = " Install the CRD with `kubectl apply -f crds/`." if error.status == 404 else ""
        raise Refusal(error.reason, f"Cannot list LLMDeployments: {error.message}.{fix}") from None
    try:
        await lease.attempt()
    except KubeError as error:
        message = f"Cannot use the Lease: {error.message}. It is kept in --own-namespace."
        raise Refusal(error.reason, message) from None


async def _act_in_each_term(
    lease: Lease, roster: Roster, workers: Workers, reconciler: Reconciler, metrics: OperatorMetrics
) -> None:
    while True:
        if not lease.is_held():
            _log.info("Standing by for the Lease", extra={"reason": "StandingBy"})
        await lease.acquired()
        _log.info("Holding the Lease", extra={"reason": "Leading"})
        metrics.is_leader = True
        async with asyncio.TaskGroup() as tasks:
            acting = tasks.create_task(workers.run(reconciler.reconcile, roster.keys))
            await lease.lost()
            acting.cancel()
        metrics.is_leader = False
        reconciler.stand_down()


def _dead_watch(
    informers: Sequence[Informer], roster: Roster, lease: Lease, settings: ServiceSettings
) -> str | None:
    """While the API server is away every watch is silent, and a restart would mend nothing."""
    patience_seconds = _SILENT_PERIODS_OF_A_DEAD_WATCH * settings.watch_seconds
    dead = [
        informer.kind.plural for informer in informers if informer.silent_seconds > patience_seconds
    ]
    dead += [LLM_DEPLOYMENT.plural] if roster.is_deaf() else []
    if not dead or lease.answered_seconds() < patience_seconds:
        return None
    return f"The API server answers, but the watch of {', '.join(dead)} is dead."
