"""The gateway as a process: its loop, limits, log and signals."""

import asyncio
import logging
import signal

import uvloop
from prometheus_client import disable_created_metrics

from ullage.gateway.server import Gateway
from ullage.gateway.settings import Settings
from ullage.process.collector import collect_seldom
from ullage.process.open_files import raise_open_file_limit

_log = logging.getLogger(__name__)


def run_gateway(settings: Settings) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    raise_open_file_limit()
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop, give_up = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (give_up if stop.is_set() else stop).set()
        )
    async with Gateway.running(settings) as gateway:
        collect_seldom()
        _log.info("Listening on %s:%d", settings.host, gateway.port)
        await stop.wait()
        _log.info(
            "Draining for up to %g s; a second signal ends it", settings.patience.drain_seconds
        )
        await gateway.drain(give_up)
