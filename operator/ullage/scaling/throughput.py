"""What one replica sustains, from what the replicas did at whatever load they had.

An engine that spends the share u of its time on more than bare steps takes 1 / (1 - u) times as
long for each, and so holds each request that much longer. Cache and slots therefore fill faster
than the load grows, and a replica that is half full has far less than half to spare.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, Limit, Throughput
from ullage.scaling.samples import Recent, Work
from ullage.scaling.saturation import Saturation, sustained_in_saturation
from ullage.scaling.signals import Capacity
from ullage.scaling.steps import StepFit, fit_steps

_MEMORY_SECONDS, _SATURATED_MEMORY_SECONDS, _SURGE_MEMORY_SECONDS = 300.0, 30.0, 1.5
_SATURATED_SECONDS, _SURGE_RATIO = 10.0, 5.0
# In seconds of a busy replica.
_TELLING_SECONDS, _SETTLED_SECONDS = 2.0, 60.0
# As in admission: streams should get ten tokens a second, unless the engine is too slow for that.
_PACE_STEP_SECONDS, _REACHABLE_STEP_SECONDS = 0.09, 0.07
_LEAST_WORKING_SHARE, _MOST_WORKING_SHARE = 0.4, 0.9
_SLOTS_SHARE = 0.9
_BORNE_OUT_SECONDS = 3.0
_REWRITTEN_AT_RATIO = 1.3


class Usage(NamedTuple):
    """Sums over the replicas, which fade."""

    replica_seconds: float = 0.0
    working_seconds: float = 0.0
    """Spent on more than bare steps."""
    cache_seconds: float = 0.0
    """What the requests would have held if every step were a bare one."""
    slot_seconds: float = 0.0
    prompt_tokens: float = 0.0
    tokens: float = 0.0


@dataclass(frozen=True)
class Learnt:
    fit: StepFit = field(default_factory=StepFit)
    usage: Usage = field(default_factory=Usage)
    step_seconds: float | None = None
    busy_seconds: float = 0.0
    saturation: Saturation = field(default_factory=Saturation)

    @property
    def is_settled(self) -> bool:
        return (self.busy_seconds or self.saturation.replica_seconds) >= _SETTLED_SECONDS


def learn(
    learnt: Learnt, works: Sequence[Work], kept: Throughput | None, queue_seconds: float
) -> Learnt:
    """`queue_seconds` is how long requests have been waiting without a break."""
    fit = fit_steps(learnt.fit, works)
    step_seconds = kept.step_seconds if kept and not fit.is_telling else fit.step_seconds
    busy = sum(work.busy_share * work.seconds for work in works)
    prompt = sum(work.prompt_tokens for work in works)
    generated = sum(work.generated_tokens for work in works)
    if step_seconds is None or not (busy or generated):
        return replace(learnt, fit=fit, step_seconds=step_seconds)
    running = sum(work.running * work.seconds for work in works)
    caches = sum(work.caches * work.seconds for work in works)
    bare_share = min(1.0, step_seconds * generated / running) if running else 1.0
    # Gauges move when a step ends, so they miss the prompts that an idle engine computes.
    unseen_seconds = sum(
        (1 - work.busy_share) * min(work.seconds, fit.prompt_token_seconds * work.prompt_tokens)
        for work in works
    )
    added = Usage(
        replica_seconds=sum(work.seconds for work in works),
        working_seconds=busy * (1 - bare_share) + unseen_seconds,
        cache_seconds=bare_share * caches,
        slot_seconds=bare_share * running,
        prompt_tokens=prompt,
        tokens=prompt + generated,
    )
    share = math.exp(-works[0].seconds / _memory_seconds(learnt.usage, added, queue_seconds))
    usage = Usage(*(share * old + new for old, new in zip(learnt.usage, added, strict=True)))
    return Learnt(fit, usage, step_seconds, learnt.busy_seconds + busy, learnt.saturation)


def _memory_seconds(past: Usage, now: Usage, queue_seconds: float) -> float:
    """A queue may mean that requests have become dearer. Nearly idle replicas tell little."""
    surges = now.tokens * past.replica_seconds > _SURGE_RATIO * past.tokens * now.replica_seconds
    if queue_seconds and surges:
        return _SURGE_MEMORY_SECONDS
    return _SATURATED_MEMORY_SECONDS if queue_seconds >= _SATURATED_SECONDS else _MEMORY_SECONDS


def sustained(
    learnt: Learnt, spec: AutoscalingSpec, capacity: Capacity, kept: Throughput | None
) -> Throughput | None:
    usage, step_seconds = learnt.usage, learnt.step_seconds
    if kept and not learnt.is_settled:
        return kept
    if step_seconds is None or not usage.tokens:
        return sustained_in_saturation(learnt.saturation, spec)
    if learnt.busy_seconds < _TELLING_SECONDS or usage.tokens < 1:
        return None
    prefill_seconds = learnt.fit.prompt_token_seconds * usage.prompt_tokens
    working = usage.working_seconds
    compute: Limit = "Prefill" if prefill_seconds > working / 2 else "DecodePace"
    slots = _SLOTS_SHARE * capacity.max_num_seqs
    replica_seconds: dict[Limit, float] = {
        "KVCache": working + usage.cache_seconds / spec.target_kv_occupancy,
        "Slots": working + usage.slot_seconds / slots,
        compute: working / _working_share(step_seconds),
    }
    limit = max(replica_seconds, key=replica_seconds.__getitem__)
    if replica_seconds[limit] <= 0:
        return kept
    return Throughput(
        tokens_per_second=usage.tokens / replica_seconds[limit],
        limit=limit,
        step_seconds=step_seconds,
    )


def borne_out(throughput: Throughput, spec: AutoscalingSpec, recent: Recent) -> Throughput:
    """However wrong the estimate, replicas sustain a fair part of what they are doing right now."""
    doing = min(
        sample.served_tokens / (sample.seconds * sample.reporting) if sample.served_tokens else 0.0
        for sample in recent.last(_BORNE_OUT_SECONDS)
    )
    least = doing * spec.target_kv_occupancy / 2
    if least <= throughput.tokens_per_second:
        return throughput
    return throughput.model_copy(update={"tokens_per_second": least})


def worth_keeping(
    learnt: Learnt, throughput: Throughput | None, kept: Throughput | None
) -> Throughput | None:
    if not (throughput and learnt.is_settled):
        return kept
    if kept:
        ratios = (
            throughput.tokens_per_second / kept.tokens_per_second,
            (throughput.step_seconds or 1) / (kept.step_seconds or 1),
        )
        if all(1 / _REWRITTEN_AT_RATIO < ratio < _REWRITTEN_AT_RATIO for ratio in ratios):
            return kept
    return Throughput(
        tokens_per_second=float(f"{throughput.tokens_per_second:.3g}"),
        limit=throughput.limit,
        step_seconds=throughput.step_seconds and float(f"{throughput.step_seconds:.3g}"),
    )


def _working_share(step_seconds: float) -> float:
    if step_seconds > _REACHABLE_STEP_SECONDS:
        return _MOST_WORKING_SHARE
    share = 1 - step_seconds / _PACE_STEP_SECONDS
    return min(_MOST_WORKING_SHARE, max(_LEAST_WORKING_SHARE, share))
