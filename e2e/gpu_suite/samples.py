"""The load that fills a cache, and the samples that show whether it did."""

import json
from dataclasses import dataclass

from scenario.load import Workload
from ullage.api.plan import Plan
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

FULL_OCCUPANCY = 0.95

_MOST_SEATS = 256  # each user is a thread and a forwarded connection
_TEMPLATE_TOKENS = 64
# Of a request's even share of the cache: every prompt finds room, and the answers then overflow.
_PROMPT_SHARE = 0.85
_OUTPUT_SHARE = 0.3


@dataclass(frozen=True)
class Sample:
    metrics: str
    free_bytes: tuple[int, ...] = ()
    """For each GPU that the pod sees."""
    nvml_error: str | None = None

    @property
    def load(self) -> EngineLoad | None:
        try:
            return parse_load(self.metrics)
        except MetricsUnreadable:
            return None

    @property
    def at_full_load(self) -> bool:
        load = self.load
        return bool(load and load.kv_occupancy >= FULL_OCCUPANCY and load.waiting_requests)


def read_samples(output: str) -> list[Sample]:
    """From what the sampler printed. Anything else in it is passed over."""
    lines = (json.loads(line) for line in output.splitlines() if line.startswith('{"metrics"'))
    return [
        Sample(line["metrics"], tuple(line.get("free_bytes", ())), line.get("nvml_error"))
        for line in lines
    ]


def filling_workload(plan: Plan, cache_tokens: int) -> Workload:
    """As many requests as the engine runs at once, and a quarter more to wait behind them."""
    seats = min(plan.max_num_seqs, _MOST_SEATS)
    longest_share_tokens = (plan.max_model_len - _TEMPLATE_TOKENS) / (_PROMPT_SHARE + _OUTPUT_SHARE)
    share_tokens = min(cache_tokens / seats, longest_share_tokens)
    return Workload(
        users=seats + max(2, seats // 4),
        prompt_words=max(1, int(share_tokens * _PROMPT_SHARE)),
        output_tokens=max(1, int(share_tokens * _OUTPUT_SHARE)),
    )
