"""`ullage loadtest` as a process: its loop, limits, signals and output."""

import asyncio
import gc
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import uvloop

from ullage.api.refusal import Refusal
from ullage.cli.loadtest.options import Options, addresses_of, order_of, read_key, subject_of
from ullage.cli.loadtest.view import Progress, print_report
from ullage.cli.options import Output
from ullage.cli.terminal import bad_usage, printable
from ullage.loadtest.ramp import Order, run_ramp
from ullage.loadtest.records import LoadReport
from ullage.loadtest.report import render_html
from ullage.loadtest.target import Target
from ullage.loadtest.url_target import url_target
from ullage.process.open_files import raise_open_file_limit

_TARGET_NOT_MET = 1
_OTHER_OPEN_FILES = 64


def run(options: Options) -> int:
    order, key = order_of(options), read_key(options["api_key_file"])
    opening = _opening(options, key)
    html = None if options["html"] is None else Path(options["html"])
    if html:
        _check_writable(html)
    reports: list[LoadReport] = []

    async def test() -> None:
        async with opening as target:
            _make_room_for(order.users[-1], target)
            with Progress() as progress, _few_collections():
                reports.append(await run_ramp(target, _for(target, order, options), key, progress))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(test())
        # Later signals do nothing, so that an impatient second Ctrl-C cannot lose the report.
        with _on_first_signal(lambda: loop.call_soon_threadsafe(task.cancel)):
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
            if not reports:
                print("ullage: stopped before the first step.", file=sys.stderr)
                return _TARGET_NOT_MET
            _deliver(reports[0], html, Output(options["output"]))
    return 0 if reports[0].ending == "finished" else _TARGET_NOT_MET


def _opening(options: Options, key: str | None) -> AbstractAsyncContextManager[Target]:
    if addresses := addresses_of(options):
        return url_target(addresses, subject_of(options, addresses), key)
    # The Kubernetes client is slow to import, which a URL should not pay.
    from ullage.cli.loadtest.cluster import deployment_target

    return deployment_target(
        options["server"].strip(),
        namespace=options["namespace"],
        context=options["context"],
        kubeconfig=options["kubeconfig"] and Path(options["kubeconfig"]),
    )


def _for(target: Target, order: Order, options: Options) -> Order:
    declared = target.subject.min_tokens_per_second
    if declared is None or options["target_tokens_per_second"] is not None:
        return order
    speed = {"tokens_per_second_per_user": declared}
    return replace(order, target=order.target.model_copy(update=speed))


def _make_room_for(users: int, target: Target) -> None:
    most_files = raise_open_file_limit()
    if most_files < users * target.open_files_per_user + _OTHER_OPEN_FILES:
        raise bad_usage(
            f"{users:,} users need more than the {most_files:,} open files that this process may "
            "have. Raise the hard limit (ulimit -Hn), or lower --users."
        )


@contextmanager
def _few_collections() -> Iterator[None]:
    """A full collection would stop every stream's clock for tens of milliseconds."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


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


def _check_writable(path: Path) -> None:
    """Leaves an earlier report as it is, in case this test gives none."""
    try:
        is_new = not (path.exists() or path.is_symlink())
        path.open("a").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise _unwritable(path, error) from None


def _deliver(report: LoadReport, html: Path | None, output: Output) -> None:
    """The file comes first, since Ctrl-C also ends whatever reads the output."""
    try:
        if html:
            html.write_text(render_html(report), encoding="utf-8", errors="replace")
    except OSError as error:
        raise _unwritable(html, error) from None
    finally:
        if output is Output.JSON:
            print(json.dumps(report.to_json(), indent=2))
        else:
            print_report(report)
    if html:
        print(f"Wrote {printable(str(html))}", file=sys.stderr)


def _unwritable(path: Path | None, error: OSError) -> Refusal:
    return bad_usage(f"Cannot write --html {path}: {error.strerror}. Choose another path.")
