"""The most replicas that were needed lately, which is as far as the count may fall."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, Lull
from ullage.api.units import parse_duration_seconds
from ullage.scaling.samples import Sample
from ullage.scaling.signals import Phase, Signals

Peaks = tuple[tuple[float, int], ...]
"""Each count that has not been needed again, and when it last was. The highest is first."""

_START_UPS_WAITED = 1 / 3
_SHORTEST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 60, 300
_LONGEST_ANSWER_SECONDS, _DURATIONS_MEMORY_SECONDS = 900, 1800.0
_LEAST_LOADING_PATIENCE_SECONDS = 30
_ONE_FALL_SECONDS = 5.0
# A shorter dip is not worth a write.
_RECORDED_AFTER_SECONDS = 20.0


class Durations(NamedTuple):
    """Sums over the gateways, which fade."""

    answering_seconds: float = 0.0
    requests: float = 0.0


def note_durations(before: Durations, signals: Signals, sample: Sample) -> Durations:
    kept = math.exp(-sample.seconds / _DURATIONS_MEMORY_SECONDS)
    answering = sum(each.open_requests - each.queued_requests for each in signals.gateways.values())
    return Durations(
        kept * before.answering_seconds + answering * sample.seconds,
        kept * before.requests + sample.arrived_requests - sample.unserved_requests,
    )


def choose_delay_seconds(
    spec: AutoscalingSpec, start_up_seconds: float, durations: Durations
) -> int:
    """The longer a replica takes to get back, the longer it is worth keeping."""
    if spec.scale_down_delay is not None:
        return parse_duration_seconds(spec.scale_down_delay)
    usual = min(_LONGEST_DELAY_SECONDS, _START_UPS_WAITED * start_up_seconds)
    # Within the time of one answer, a dip is only chance.
    answer = min(_LONGEST_ANSWER_SECONDS, durations.answering_seconds / max(1, durations.requests))
    return round(max(_SHORTEST_DELAY_SECONDS, usual, answer))


def floor(
    spec: AutoscalingSpec, current: int, signals: Signals, peaks: Peaks, delay_seconds: int
) -> tuple[int, int]:
    """How far the count may fall, and for how many seconds no more were needed.

    A replica that has only begun to load is cheap to ask for again, so it goes before the delay.
    """
    ages = [each.age_seconds for each in signals.replicas if each.phase is Phase.LOADING]
    if not ages or spec.scale_down_delay is not None or highest(peaks) < current - len(ages):
        return highest(peaks), delay_seconds
    patience = min(delay_seconds, round(max(_LEAST_LOADING_PATIENCE_SECONDS, max(ages) / 2)))
    lately = next(count for at, count in peaks if signals.now.timestamp() - at < patience)
    return max(lately, current - len(ages)), patience


def recall(lull: Lull | None, current: int, now: float) -> Peaks:
    if lull is None or lull.needed_replicas >= current:
        return ((now, current),)
    return (lull.since.timestamp(), current), (now, lull.needed_replicas)


def note(peaks: Peaks, needed: int, now: float, delay_seconds: float) -> Peaks:
    higher = [
        (min(at, now), count) for at, count in peaks if count > needed and now - at < delay_seconds
    ]
    # The counts that a quick fall passes through are no steps of their own.
    if len(higher) > 1 and higher[-1][0] - higher[-2][0] < _ONE_FALL_SECONDS:
        higher[-2:] = [(higher[-1][0], higher[-2][1])]
    return (*higher, (now, needed))


def highest(peaks: Peaks) -> int:
    return peaks[0][1]


def worth_keeping(peaks: Peaks, replicas: int, now: float) -> Lull | None:
    since = max((at for at, count in peaks if count >= replicas), default=now)
    if now - since < _RECORDED_AFTER_SECONDS:
        return None
    return Lull(
        since=datetime.fromtimestamp(int(since), UTC),
        needed_replicas=max(count for _, count in peaks if count < replicas),
    )
