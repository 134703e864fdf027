"""The live load, as `ullage status` shows it."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from ullage.api.units import counted
from ullage.cli.page import Page
from ullage.status.live_load import LiveLoad, PodLoad

_MOST_REPLICAS_SHOWN = 6


def live_load(live: LiveLoad | None, page: Page) -> Iterator[Text]:
    if live and live.unavailable:
        yield page.heading("No live load", live.unavailable)
    elif live and (live.engines or live.gateways):
        yield page.heading("Live load")
        yield from page.row("engines", *_engine_totals(live.engines))
        yield from page.row("gateways", *_gateway_totals(live.gateways))
        # Show the unreachable and the fullest, sorted by name so that rows stay put in a watch.
        ranked = sorted(live.engines, key=lambda e: (not e.unavailable, -(e.kv_occupancy or 0)))
        shown = sorted(ranked[:_MOST_REPLICAS_SHOWN], key=lambda engine: engine.pod)
        yield from page.rows("replicas", (f"{each.pod}: {_replica(each)}" for each in shown))
        if more := len(ranked) - len(shown):
            yield from page.row("", f"and {more} more in -o json")


def live_load_in_brief(live: LiveLoad | None, page: Page) -> Iterator[Text]:
    if live and live.unavailable:
        yield from page.row("load", f"not read: {live.unavailable}")
    elif live and (live.engines or live.gateways):
        yield from page.row("engines", *_engine_totals(live.engines), _occupancy(live.engines))
        yield from page.row("gateways", *_gateway_totals(live.gateways))


def _occupancy(engines: Sequence[PodLoad]) -> str | None:
    shares = [engine.kv_occupancy for engine in engines if engine.kv_occupancy is not None]
    if not shares:
        return None
    ends = dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares)))
    return f"KV cache {' to '.join(ends)} full"


def _engine_totals(engines: Sequence[PodLoad]) -> Iterator[str]:
    if not engines:
        yield "none is running"
    elif answered := [engine for engine in engines if not engine.unavailable]:
        running = sum(engine.running_requests or 0 for engine in answered)
        waiting = sum(engine.waiting_requests or 0 for engine in answered)
        yield f"{counted(running, 'request')} running and {waiting:,} waiting"
    yield from _unread(engines)


def _gateway_totals(gateways: Sequence[PodLoad]) -> Iterator[str]:
    if answered := [gateway for gateway in gateways if not gateway.unavailable]:
        waiting = sum(gateway.waiting_requests or 0 for gateway in answered)
        yield f"{counted(waiting, 'request')} waiting"
    yield from _unread(gateways)


def _unread(pods: Sequence[PodLoad]) -> Iterator[str]:
    if unread := sum(bool(pod.unavailable) for pod in pods):
        yield f"{unread} of {len(pods)} not read"


def _replica(engine: PodLoad) -> str:
    return engine.unavailable or (
        f"KV {engine.kv_occupancy:.0%} full, {engine.running_requests:,} running, "
        f"{engine.waiting_requests:,} waiting"
    )
