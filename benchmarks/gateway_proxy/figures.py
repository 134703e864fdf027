"""From measurements to ratios, verdicts and the report."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

from gateway_proxy.contenders import BARE, GATEWAY, ROUTER

MAX_RATIO = 1.25
MAX_RSS_MB = 300

Rounds = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Comparison:
    name: str
    seconds: Rounds

    def ratios(self, baseline: str) -> list[float]:
        """The gateway's, round by round. A baseline lost in the noise must not read as a win."""
        if not {GATEWAY, baseline} <= self.seconds.keys():
            return []
        pairs = zip(self.seconds[GATEWAY], self.seconds[baseline], strict=True)
        return [ours / theirs if min(ours, theirs) > 0 else math.inf for ours, theirs in pairs]


@dataclass(frozen=True)
class Crowd:
    contender: str
    streams: int
    most_open: int
    failures: Counter[str]
    peak_rss_bytes: int


def added(seconds: Rounds, direct: str) -> Rounds:
    return {
        name: [through - base for through, base in zip(rounds, seconds[direct], strict=True)]
        for name, rounds in seconds.items()
        if name != direct
    }


def most_at_once(spans: Sequence[tuple[float, float]]) -> int:
    changes = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    return max(accumulate(change for _, change in changes), default=0)


def verdicts(comparisons: Sequence[Comparison], crowds: Sequence[Crowd]) -> dict[str, bool]:
    """Only the targets that this run has the figures for."""
    met = {
        f"{each.name}: at most {MAX_RATIO} times the bare proxy's": median(ratios) <= MAX_RATIO
        for each in comparisons
        if (ratios := each.ratios(BARE))
    }
    for crowd in crowds:
        if crowd.contender == GATEWAY:
            all_served = crowd.most_open == crowd.streams and not crowd.failures
            met[f"{crowd.streams:,} streams open at once, and no failure"] = all_served
            met[f"Peak RSS under {MAX_RSS_MB} MB"] = crowd.peak_rss_bytes < MAX_RSS_MB * 1e6
    return met


def report(comparisons: Sequence[Comparison], crowds: Sequence[Crowd]) -> Iterator[str]:
    for each in comparisons:
        yield f"{each.name}: median (least to most) over the rounds"
        for name, rounds in each.seconds.items():
            yield f"  {name:<22}{_spread([seconds * 1e3 for seconds in rounds], 3)} ms"
        for baseline in (BARE, ROUTER):
            if ratios := each.ratios(baseline):
                yield f"  {f'{GATEWAY} / {baseline}':<22}{_spread(ratios, 2)}"
        yield ""
    if crowds:
        yield f"{'Open streams':<24}{'at once':>8}{'failed':>8}{'peak RSS':>12}"
        for crowd in crowds:
            figures = f"{crowd.most_open:>8}{crowd.failures.total():>8}"
            yield f"  {crowd.contender:<22}{figures}{crowd.peak_rss_bytes / 1e6:>9.0f} MB"
            yield from (f"    {count} times: {cause}" for cause, count in crowd.failures.items())
        yield ""
    for target, met in verdicts(comparisons, crowds).items():
        yield f"{'met' if met else 'MISSED':<8}{target}"


def _spread(values: Sequence[float], decimals: int) -> str:
    least, most = (f"{value:.{decimals}f}" for value in (min(values), max(values)))
    return f"{median(values):>8.{decimals}f} ({least} to {most})"
