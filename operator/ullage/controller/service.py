"""Runs the operator under kopf.

kopf watches the LLMDeployments and handles signals. Its handlers only
wake the reconcile: they are edge-triggered, and its timers would add a finalizer.
"""

import asyncio
import logging
from contextlib import aclosing, nullcontext
from typing import Any

import kopf
from prometheus_client import disable_created_metrics

from ullage.api.refusal import Refusal
from ullage.api.resource import GROUP, PLURAL, VERSION
from ullage.controller.admin import admin_application
from ullage.controller.metrics import OperatorMetrics
from ullage.controller.observer import Observer
from ullage.controller.reconciler import Reconciler
from ullage.controller.scraper import Scraper
from ullage.controller.workers import Workers
from ullage.kube.client import Kube, KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.manifests.installation import Installation
from ullage.process.listening import listening

_WATCH_SECONDS = 300
_CONNECT_SECONDS = 10


async def run_operator(
    installation: Installation,
    namespace: str | None,
    admin_port: int | None,
    agent_namespace: str | None,
) -> None:
    # It would log every wake-up.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = OperatorMetrics()
    metrics.is_leader = True
    admin = admin_application(metrics, lambda: None)
    kube, scraper, workers = await Kube.connect(), Scraper(), Workers()
    try:
        await _check_access(kube, namespace)
        observer = Observer(
            kube, scraper, namespace, workers.wake, workers.wake_all, agent_namespace
        )
        reconciler = Reconciler(kube, observer, installation, metrics)
        # If any of these tasks dies, the process ends and the kubelet restarts it.
        async with (
            listening(admin, None, admin_port, "--admin-port") if admin_port else nullcontext(),
            asyncio.TaskGroup() as tasks,
        ):
            background = [tasks.create_task(mirror.run()) for mirror in observer.mirrors]
            for mirror in observer.mirrors:
                await mirror.synced.wait()
            background += await observer.start_agents(tasks)
            background.append(tasks.create_task(workers.run(reconciler.reconcile)))
            await kopf.operator(
                registry=_registry(workers, background),
                settings=_settings(),
                standalone=True,
                clusterwide=namespace is None,
                namespaces=[namespace] if namespace else [],
            )
            _cancel(background)
    finally:
        await scraper.close()
        await kube.close()


async def _check_access(kube: Kube, namespace: str | None) -> None:
    """kopf would wait in silence for a resource that is not installed."""
    try:
        async with aclosing(kube.pages(LLM_DEPLOYMENT, namespace, {})) as pages:
            await anext(pages)
    except KubeError as error:
        fix = " Install the CRD with `kubectl apply -f crds/`." if error.status == 404 else ""
        raise Refusal(error.reason, f"Cannot list LLMDeployments: {error.message}.{fix}") from None


def _registry(workers: Workers, background: list[asyncio.Task[None]]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**kwargs: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**kwargs)

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
    async def wake(namespace: str | None, name: str | None, **_: Any) -> None:
        workers.wake((str(namespace), str(name)))

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        _cancel(background)

    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning would need the right to watch every namespace and CRD.
    settings.scanning.disabled = True
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 30
    settings.watching.connect_timeout = _CONNECT_SECONDS
    return settings


def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
