"""The server's side of a step, from readings of its metrics. Pure."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ullage.loadtest.records import Step
from ullage.loadtest.target import GpuUse, Readings
from ullage.vllm.metrics import QUEUE_TIME_HISTOGRAM, MetricsUnreadable, parse_load, values_by_name

GATEWAY_PREFIX = "ullage_gateway_"
_ACTIVE, _QUEUED, _BOOKED, _CACHE, _GATEWAY_QUEUE_TIME = (
    GATEWAY_PREFIX + name
    for name in (
        "active_requests",
        "queued_requests",
        "replica_booked_tokens",
        "replica_cache_tokens",
        "queue_seconds",
    )
)
_QUEUE_TIMES = (QUEUE_TIME_HISTOGRAM, _GATEWAY_QUEUE_TIME)
_QUEUE_COUNTERS = tuple(f"{name}_{part}" for name in _QUEUE_TIMES for part in ("sum", "count"))
_PREEMPTIONS = "preemptions"
_PLATEAU_SHARE, _FEWEST_PLATEAU_SAMPLES = 0.7, 3
_LEDGER_NOTE = (
    "No engine's metrics were read, so KV occupancy is the gateway's booking and preemptions are "
    "missing. For a URL, name each engine's page with --metrics-url."
)


@dataclass
class Sample:
    at: float
    replicas: int | None = None
    running_requests: int | None = None
    waiting_requests: int | None = None
    kv_occupancies: list[float] = field(default_factory=list)
    cache_tokens: int | None = None
    counters: dict[tuple[str, str], float] = field(default_factory=dict)
    """By name and page."""
    gpus: Sequence[GpuUse] = ()
    ooms: Counter[str] | None = None
    gaps: list[str] = field(default_factory=list)


def sample_of(readings: Readings, at: float) -> Sample:
    sample = Sample(at, gpus=readings.gpus, ooms=readings.ooms, gaps=list(readings.gaps))
    _add_engines(sample, readings.engine_pages)
    _add_gateways(sample, readings.gateway_pages)
    return sample


def _add_engines(sample: Sample, pages: Mapping[str, str]) -> None:
    loads = []
    for name, page in pages.items():
        try:
            load, queue_time = parse_load(page), values_by_name(page, _QUEUE_COUNTERS)
        except MetricsUnreadable as problem:
            sample.gaps.append(f"The figures of {name} are missing: {problem}.")
            continue
        loads.append(load)
        sample.counters |= {(counter, name): sum(each) for counter, each in queue_time.items()}
        if load.preemptions_total is not None:
            sample.counters[_PREEMPTIONS, name] = load.preemptions_total
    if loads:
        sample.replicas = len(loads)
        sample.running_requests = sum(load.running_requests for load in loads)
        sample.waiting_requests = sum(load.waiting_requests for load in loads)
        sample.kv_occupancies = [load.kv_occupancy for load in loads]
        sample.cache_tokens = min(filter(None, (load.cache_tokens for load in loads)), default=None)


def _add_gateways(sample: Sample, pages: Mapping[str, str]) -> None:
    gateways = []
    for name, page in pages.items():
        try:
            values = values_by_name(page, (_ACTIVE, _QUEUED, _BOOKED, _CACHE, *_QUEUE_COUNTERS))
        except MetricsUnreadable as problem:
            sample.gaps.append(f"The figures of {name} are missing: {problem}.")
            continue
        if _QUEUED in values:
            gateways.append(values)
            counters = values.keys() & _QUEUE_COUNTERS
            sample.counters |= {(counter, name): sum(values[counter]) for counter in counters}
    if not gateways:
        return

    def total(name: str) -> int:
        return round(sum(sum(values.get(name, ())) for values in gateways))

    sample.waiting_requests = (sample.waiting_requests or 0) + total(_QUEUED)
    if sample.replicas is None:
        sample.running_requests = total(_ACTIVE)
        if caches := [tokens for tokens in gateways[0].get(_CACHE, ()) if tokens]:
            sample.replicas, sample.cache_tokens = len(caches), round(min(caches))
            sample.kv_occupancies = [min(1, total(_BOOKED) / sum(caches))]
            sample.gaps.append(_LEDGER_NOTE)


def with_server_figures(step: Step, samples: Sequence[Sample], opened_at: float) -> Step:
    """`samples` begin with the last one from before the step.

    Levels are those of the window. What went wrong counts from the step's start.
    """
    window = [sample for sample in samples[1:] if sample.at >= opened_at]
    since_opening = samples[-len(window) - 1 :]
    occupancies = [share for sample in window for share in sample.kv_occupancies]
    waiting = [each.waiting_requests for each in window if each.waiting_requests is not None]
    gpus = [gpu for sample in samples[1:] for gpu in sample.gpus]
    preemptions = _growth(samples, _PREEMPTIONS)
    figures = {
        "replicas": peak(sample.replicas for sample in window),
        "peak_running_requests": peak(sample.running_requests for sample in window),
        "peak_queue_depth": peak(waiting),
        "mean_queue_depth": fmean(waiting) if waiting else None,
        "running_plateau": _plateau(window),
        "queue_seconds": _queue_seconds(since_opening),
        "mean_kv_occupancy": fmean(occupancies) if occupancies else None,
        "peak_kv_occupancy": max(occupancies, default=None),
        "preemptions": None if preemptions is None else round(preemptions),
        "gpu_used_bytes": peak(gpu.used_bytes for gpu in gpus),
        "gpu_free_bytes": min((gpu.free_bytes for gpu in gpus), default=None),
    }
    return with_ooms(step.model_copy(update=figures), samples)


def with_ooms(step: Step, samples: Sequence[Sample]) -> Step:
    """Adds those since the first sample. While the last cannot tell, none is not zero."""
    known = [sample.ooms for sample in samples if sample.ooms is not None]
    ooms = Counter(step.ooms_by_phase)
    if known:
        ooms += known[-1] - (samples[0].ooms or Counter())
    is_counted = bool(ooms) or (bool(samples) and samples[-1].ooms is not None)
    figures = {"ooms": ooms.total() if is_counted else None, "ooms_by_phase": dict(ooms)}
    return step.model_copy(update=figures)


def peak(figures: Iterable[int | None]) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)


def _growth(samples: Sequence[Sample], counter: str) -> float | None:
    """Over all pages. A counter that fell has restarted from zero."""
    last: dict[str, float] = {}
    gains = []
    for sample in samples:
        for (name, page), value in sample.counters.items():
            if name == counter:
                if page in last:
                    gains.append(value - last[page] if value >= last[page] else value)
                last[page] = value
    return sum(gains) if gains else None


def _queue_seconds(samples: Sequence[Sample]) -> float | None:
    means = [
        (_growth(samples, f"{name}_sum") or 0) / requests
        for name in _QUEUE_TIMES
        if (requests := _growth(samples, f"{name}_count"))
    ]
    return sum(means) if means else None


def _plateau(samples: Sequence[Sample]) -> int | None:
    running = [each.running_requests or 0 for each in samples if each.waiting_requests]
    if len(running) < _FEWEST_PLATEAU_SAMPLES:
        return None
    most = max(running)
    return most if most and Counter(running)[most] >= _PLATEAU_SHARE * len(running) else None
