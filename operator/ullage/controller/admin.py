"""The operator's own port: its metrics and its liveness."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ullage.controller.metrics import OperatorMetrics


def admin_application(
    metrics: OperatorMetrics, why_unhealthy: Callable[[], str | None]
) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        why = why_unhealthy()
        return web.Response(text=f"{why or 'ok'}\n", status=500 if why else 200)

    async def expose(_: web.Request) -> web.Response:
        # With a thousand deployments this takes long enough to delay a tick.
        body = await asyncio.to_thread(generate_latest, metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.router.add_get("/healthz", health)
    application.router.add_get("/metrics", expose)
    return application
