"""Which bottleneck made a step miss the target, and the evidence for it. Pure."""

from dataclasses import dataclass
from typing import NamedTuple

from ullage.api.units import counted
from ullage.loadtest.analysis.slo import (
    SERVER_FAILED,
    are_too_many,
    is_too_slow,
    is_unmeasured,
    starts_late,
)
from ullage.loadtest.results import BottleneckKind, LatencyTarget, ServerInfo, StepResult

BUSY_GENERATOR_SHARE = 0.9
_STANDING_QUEUE_REQUESTS = 0.25
# The gateway admits by a forecast with a margin, and more so when its pods share a replica.
_FULL_CACHE_SHARE = 0.85
_PREFILL_BOUND_SHARE = 0.7


class Bottleneck(NamedTuple):
    kind: BottleneckKind | None
    evidence: str


@dataclass(frozen=True)
class MissedStep:
    """The first step that missed the target, with what is needed to find the cause."""

    step: StepResult
    lightest: StepResult
    info: ServerInfo
    target: LatencyTarget
    request_tokens: int
    shared_prefix_tokens: int = 0

    @property
    def replicas(self) -> int:
        return self.step.replicas or self.info.replicas or 1

    @property
    def running(self) -> float:
        """On one replica, at the peak."""
        return (self.step.peak_running_requests or 0) / self.replicas

    @property
    def cache_share_with_one_more(self) -> float:
        """A request is admitted for what it will grow to, which the occupancy may never show."""
        occupancy = self.step.peak_kv_occupancy or 0
        measured = occupancy + occupancy / max(1, self.running)
        if not self.info.kv_cache_tokens:
            return measured
        own_tokens = max(1, self.request_tokens - self.shared_prefix_tokens)
        grown_tokens = self.shared_prefix_tokens + (self.running + 1) * own_tokens
        return max(measured, grown_tokens / self.info.kv_cache_tokens)

    @property
    def prefill_share(self) -> float:
        """Of a replica's time, going by how long a prompt took under the lightest load."""
        wait, speed = self.lightest.first_token_seconds, self.lightest.tokens_per_second_per_user
        if not wait or self.lightest.users > self.replicas:
            return 0
        # A first token also waits for the engine's step in progress, and takes one of its own.
        steps_seconds = 2 / speed.p50 if speed and speed.p50 else 0
        per_second = (self.step.requests_per_second or 0) / self.replicas
        return min(1, per_second * max(0, wait.p50 - steps_seconds))


def find_bottleneck(missed: MissedStep) -> Bottleneck:
    step, target = missed.step, missed.target
    at = f"At {counted(step.users, 'user')}"
    if step.ooms:
        phases = " and ".join(sorted(step.ooms_by_phase))
        return Bottleneck("errors", f"{at} an engine ran out of memory, in the phase {phases}.")
    if SERVER_FAILED in step.violations or are_too_many(step.errors, step, target):
        return _failures(step, at)
    if (step.generator_cpu_share or 0) >= BUSY_GENERATOR_SHARE:
        return Bottleneck(None, f"{at} the test itself used a whole core, so it may be the limit.")
    if is_unmeasured(step):
        return Bottleneck(None, f"{at} the step ended before any token came. Raise --step-seconds.")
    # A few preemptions do not move the median, and more seats would only slow each user further.
    if is_too_slow(step, target) and 2 * (step.preemptions or 0) <= max(step.requests, step.users):
        return _slow_decode(missed, at)
    if step.preemptions:
        return Bottleneck(
            "cache", f"{at} the cache was full: {counted(step.preemptions, 'preemption')}."
        )
    is_refusing = are_too_many(step.refusals + step.errors, step, target)
    is_queueing = (step.mean_queue_depth or 0) >= _STANDING_QUEUE_REQUESTS
    if (is_queueing or is_refusing) and (bottleneck := _capacity_limit(missed, at)):
        return bottleneck
    return _failures(step, at) if is_refusing else _high_latency(missed, at, is_queueing)


def _failures(step: StepResult, at: str) -> Bottleneck:
    failed = counted(step.errors + step.refusals, "request")
    commonest = max(step.error_counts, key=step.error_counts.__getitem__, default="no reason given")
    return Bottleneck("errors", f"{at}, {failed} failed, most often with: {commonest.rstrip('.')}.")


def _slow_decode(missed: MissedStep, at: str) -> Bottleneck:
    step, speed = missed.step, missed.step.tokens_per_second_per_user
    if (
        step.preemptions is None
        and step.peak_kv_occupancy is None
        and starts_late(step, missed.target)
    ):
        return _unknown(at)
    evidence = f"{at} each got {speed.p50 if speed else 0:,.1f} tokens a second"
    if step is not missed.lightest and (before := missed.lightest.tokens_per_second_per_user):
        evidence += f", against {before.p50:,.1f} at {counted(missed.lightest.users, 'user')}"
    if step.peak_kv_occupancy is None:
        return Bottleneck("compute", f"{evidence}, though requests started on time.")
    return Bottleneck("compute", f"{evidence}, with the cache {step.peak_kv_occupancy:.0%} full.")


def _capacity_limit(missed: MissedStep, at: str) -> Bottleneck | None:
    step, slots = missed.step, missed.info.max_num_seqs
    if step.peak_kv_occupancy is None or not step.peak_running_requests:
        return None
    held_back = (
        f"up to {step.peak_queue_depth:,} waited" if step.peak_queue_depth else "some were refused"
    )
    load = (
        f"{at}, {step.peak_running_requests:,} ran and {held_back}, with the cache "
        f"{step.peak_kv_occupancy:.0%} full."
    )
    has_no_slot = slots is not None and missed.running >= slots
    if missed.cache_share_with_one_more >= (1 if has_no_slot else _FULL_CACHE_SHARE):
        return Bottleneck(
            "cache", f"{load} It has no room for more requests of {missed.request_tokens:,} tokens."
        )
    if missed.prefill_share >= _PREFILL_BOUND_SHARE:
        return Bottleneck(
            "compute", f"{load} Reading prompts took about {missed.prefill_share:.0%} of the time."
        )
    if has_no_slot:
        return Bottleneck("slots", f"{load} A replica's max-num-seqs is {slots:,}.")
    if slots is None and step.running_plateau:
        return Bottleneck(
            "slots", f"{load} The number running stood still, as it does at max-num-seqs."
        )
    return None


def _high_latency(missed: MissedStep, at: str, is_queueing: bool) -> Bottleneck:
    step = missed.step
    if step.peak_kv_occupancy is None:
        if step.users == 1:
            return Bottleneck("compute", "A single user's requests took too long.")
        return _unknown(at)
    cache = f"the cache was {step.peak_kv_occupancy:.0%} full"
    if is_queueing:
        return Bottleneck(
            "compute", f"{at} requests waited though {cache} and no limit on sequences showed."
        )
    return Bottleneck("compute", f"{at} requests took too long, though no queue stood and {cache}.")


def _unknown(at: str) -> Bottleneck:
    return Bottleneck(
        None, f"{at} the target was missed, and without the server's metrics the cause is unknown."
    )
