"""An engine's load, from its /metrics page."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from prometheus_client.parser import text_string_to_metric_families

_RUNNING = "vllm:num_requests_running"
_WAITING = "vllm:num_requests_waiting"
# Newest first. Versions that export both give the same figure twice.
_KV_OCCUPANCY_NAMES = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")


@dataclass(frozen=True)
class EngineLoad:
    running_requests: int
    waiting_requests: int
    kv_occupancy: float


class MetricsUnreadable(Exception):
    """The message says what is wrong with the page, and quotes none of it."""


def parse_load(page: str) -> EngineLoad:
    """An absent metric is an error and never a zero, since zero would mean idle."""
    values = _values_by_name(page, (_RUNNING, _WAITING, *_KV_OCCUPANCY_NAMES))
    kv_name = next((name for name in _KV_OCCUPANCY_NAMES if name in values), _KV_OCCUPANCY_NAMES[0])
    if missing := [name for name in (_RUNNING, _WAITING, kv_name) if name not in values]:
        raise MetricsUnreadable(f"its metrics lack {', '.join(missing)}")
    return EngineLoad(
        running_requests=round(sum(values[_RUNNING])),
        waiting_requests=round(sum(values[_WAITING])),
        kv_occupancy=min(1.0, fmean(values[kv_name])),
    )


def _values_by_name(page: str, names: tuple[str, ...]) -> dict[str, list[float]]:
    # Histograms make up most of the page, and parsing them would cost the most.
    wanted = "\n".join(line for line in page.split("\n") if line.startswith(names))
    values = defaultdict(list)
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                if math.isfinite(sample.value) and sample.value >= 0:
                    values[sample.name].append(sample.value)
    except (ValueError, IndexError):
        raise MetricsUnreadable("its metrics are not in the Prometheus format") from None
    return values
