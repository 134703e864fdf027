"""The stabilization window: the count falls only to the highest needed during the delay."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, StabilizationWindow
from ullage.api.units import parse_duration_seconds
from ullage.scaling.samples import LoadSample
from ullage.scaling.signals import Phase, Signals

Peaks = tuple[tuple[float, int], ...]
"""Each count that has not been needed again, and when it last was. The highest is first."""

_START_UPS_WAITED = 1 / 3
_SHORTEST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 60, 300
_LONGEST_ANSWER_SECONDS, _DURATIONS_DECAY_SECONDS = 900, 1800.0
_SHORTEST_LOADING_DELAY_SECONDS = 30
_ONE_FALL_SECONDS = 5.0
# A shorter dip is not worth a write.
_RECORDED_AFTER_SECONDS = 20.0


class AnswerDurations(NamedTuple):
    """Decaying sums over the gateways, whose ratio is the mean time of an answer."""

    answering_seconds: float = 0.0
    requests: float = 0.0


def update_durations(
    before: AnswerDurations, signals: Signals, sample: LoadSample
) -> AnswerDurations:
    kept = math.exp(-sample.seconds / _DURATIONS_DECAY_SECONDS)
    answering = sum(each.open_requests - each.queued_requests for each in signals.gateways.values())
    return AnswerDurations(
        kept * before.answering_seconds + answering * sample.seconds,
        kept * before.requests + sample.arrived_requests - sample.unserved_requests,
    )


def choose_delay_seconds(
    spec: AutoscalingSpec, start_up_seconds: float, durations: AnswerDurations
) -> int:
    """The longer a replica takes to get back, the longer it is worth keeping."""
    if spec.scale_down_delay is not None:
        return parse_duration_seconds(spec.scale_down_delay)
    usual = min(_LONGEST_DELAY_SECONDS, _START_UPS_WAITED * start_up_seconds)
    # Within the time of one answer, a dip is only noise.
    answer = min(_LONGEST_ANSWER_SECONDS, durations.answering_seconds / max(1, durations.requests))
    return round(max(_SHORTEST_DELAY_SECONDS, usual, answer))


def floor(
    spec: AutoscalingSpec, current: int, signals: Signals, peaks: Peaks, delay_seconds: int
) -> tuple[int, int]:
    """How far the count may fall, and for how many seconds no more were needed.

    A replica that has only begun to load is cheap to ask for again, so it goes before the delay.
    """
    ages = signals.ages_seconds(Phase.LOADING)
    if not ages or spec.scale_down_delay is not None or highest(peaks) < current - len(ages):
        return highest(peaks), delay_seconds
    loading_delay = min(delay_seconds, round(max(_SHORTEST_LOADING_DELAY_SECONDS, max(ages) / 2)))
    lately = next(count for at, count in peaks if signals.at - at < loading_delay)
    return max(lately, current - len(ages)), loading_delay


def from_status(stored: StabilizationWindow | None, current: int, now: float) -> Peaks:
    if stored is None or stored.needed_replicas >= current:
        return ((now, current),)
    return (stored.since.timestamp(), current), (now, stored.needed_replicas)


def record(peaks: Peaks, needed: int, now: float, delay_seconds: float) -> Peaks:
    higher = [
        (min(at, now), count) for at, count in peaks if count > needed and now - at < delay_seconds
    ]
    # The counts that a quick fall passes through get no delay of their own.
    if len(higher) > 1 and higher[-1][0] - higher[-2][0] < _ONE_FALL_SECONDS:
        higher[-2:] = [(higher[-1][0], higher[-2][1])]
    return (*higher, (now, needed))


def highest(peaks: Peaks) -> int:
    return peaks[0][1]


def for_status(peaks: Peaks, replicas: int, now: float) -> StabilizationWindow | None:
    since = max((at for at, count in peaks if count >= replicas), default=now)
    if now - since < _RECORDED_AFTER_SECONDS:
        return None
    return StabilizationWindow(
        since=datetime.fromtimestamp(int(since), UTC),
        needed_replicas=max(count for _, count in peaks if count < replicas),
    )
