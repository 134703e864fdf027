"""Load, serve and shut down."""

import asyncio
import signal
from contextlib import suppress

from aiohttp import web

from simulated_engine import log
from simulated_engine.engine import Engine
from simulated_engine.flags import Flags
from simulated_engine.memory import Cache, StartupError, size_cache
from simulated_engine.metrics import Metrics
from simulated_engine.scheduler import Limits
from simulated_engine.server import Api
from simulated_engine.settings import Settings

_KEEP_ALIVE_SECONDS = 5
_FOREVER_SECONDS = 86_400


async def run(flags: Flags, settings: Settings) -> None:
    terminated = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, terminated.set)
    log.loading(flags, settings)
    with suppress(TimeoutError):
        await asyncio.wait_for(terminated.wait(), settings.startup_seconds)
        return
    if settings.startup_error:
        raise StartupError(settings.startup_error)
    cache = size_cache(flags, settings)
    log.loaded(cache, settings)
    await _serve(flags, settings, cache, terminated)


async def _serve(flags: Flags, settings: Settings, cache: Cache, terminated: asyncio.Event) -> None:
    metrics = Metrics(flags, cache, settings.release)
    limits = Limits(
        cache.blocks - 1, cache.block_tokens, flags.max_num_seqs, flags.max_num_batched_tokens
    )
    engine = Engine(limits, settings, metrics, caches_prefixes=flags.enable_prefix_caching)
    runner = web.AppRunner(
        Api(flags, settings, cache.max_model_len, engine, metrics).application(),
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        shutdown_timeout=_FOREVER_SECONDS,
    )
    await runner.setup()
    host = flags.host or "0.0.0.0"
    try:
        await web.TCPSite(runner, host, flags.port, backlog=2048).start()
    except OSError as error:
        raise StartupError(f"OSError: {error}") from error
    log.info(f"Starting vLLM server on http://{host}:{flags.port}")

    async with asyncio.TaskGroup() as tasks:
        stepping = tasks.create_task(engine.run())
        await terminated.wait()
        await _drain(engine, flags.shutdown_timeout)
        stepping.cancel()
    # Like vLLM, leave unfinished requests hanging, and exit only when their clients give up.
    await runner.cleanup()


async def _drain(engine: Engine, timeout_seconds: int) -> None:
    mode = "drain" if timeout_seconds else "abort"
    log.info(
        f"[shutdown] API server: stopping engine client mode={mode} timeout={timeout_seconds}s"
    )
    engine.accepting = False
    with suppress(TimeoutError):
        await asyncio.wait_for(engine.drained(), timeout_seconds)
