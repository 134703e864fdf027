"""A load test as a process: its event loop, resource limits and signals."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from pathlib import Path

import uvloop

from ullage.loadtest.options import (
    Options,
    invalid,
    latency_target,
    ramp_settings,
    read_key,
    server_info,
    server_urls,
)
from ullage.loadtest.ramp import ProgressListener, run_ramp
from ullage.loadtest.results import LoadReport
from ullage.loadtest.servers.base import ServerUnderTest
from ullage.loadtest.servers.url import open_url
from ullage.process.collector import collect_seldom
from ullage.process.open_files import raise_open_file_limit

_OTHER_OPEN_FILES = 64


def run_load_test(
    options: Options,
    progress: AbstractContextManager[ProgressListener],
    write_report: Callable[[LoadReport], None],
) -> LoadReport | None:
    """None if a signal came before the first step.

    Later signals do nothing until `write_report` is done, so a second Ctrl-C cannot lose it.
    """
    settings, key = ramp_settings(options), read_key(options["api_key_file"])
    # Not returned by the task, which a signal may yet cancel while it closes its connections.
    reports: list[LoadReport] = []

    async def test() -> None:
        async with _open_server(options, key) as server:
            _require_open_files(settings.users[-1], server)
            # A full garbage collection would stall every stream for tens of milliseconds.
            collect_seldom()
            with progress as listener:
                target = latency_target(options, server.info)
                reports.append(await run_ramp(server, settings, target, key, listener))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(test())
        with _on_first_signal(lambda: loop.call_soon_threadsafe(task.cancel)):
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
            if reports:
                write_report(reports[0])
    return reports[0] if reports else None


def _open_server(options: Options, key: str | None) -> AbstractAsyncContextManager[ServerUnderTest]:
    if urls := server_urls(options):
        return open_url(urls, server_info(options, urls), key)
    # The Kubernetes client is slow to import, which a URL should not pay.
    from ullage.loadtest.servers.deployment import open_deployment

    name, kubeconfig = (
        options["server"].strip(),
        options["kubeconfig"] and Path(options["kubeconfig"]),
    )
    return open_deployment(name, options["namespace"], options["context"], kubeconfig)


def _require_open_files(users: int, server: ServerUnderTest) -> None:
    most_files = raise_open_file_limit()
    if most_files < users * server.open_files_per_user + _OTHER_OPEN_FILES:
        raise invalid(
            f"{users:,} users need more than the {most_files:,} open files that this process may "
            "have. Raise the hard limit (ulimit -Hn), or lower --users."
        )


@contextmanager
def _on_first_signal(act: Callable[[], object]) -> Iterator[None]:
    pending = [act]
    before = {
        number: signal.signal(number, lambda *_: pending and pending.pop()())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
