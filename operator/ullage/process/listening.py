"""A small HTTP server for probes and metrics."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ullage.api.refusal import Refusal

_log = logging.getLogger(__name__)


@asynccontextmanager
async def listening(
    application: web.Application, host: str | None, port: int, flags: str
) -> AsyncIterator[None]:
    """Without a host it takes every address, of both families."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            message = f"cannot listen on {host or '*'}:{port} ({error}); change {flags}"
            raise Refusal("BadFlag", message) from None
        _log.info("Listening on %s:%d", host or "*", runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
