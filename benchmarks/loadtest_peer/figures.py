"""What both tools measure, and whether they agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ullage.loadtest.results import StepResult

TOLERANCE = 0.1
THROUGHPUT = "output tokens a second"
LATENCY, LATENCY_P95 = "latency p50 (s)", "latency p95 (s)"
FIRST_TOKEN = "first token p50 (s)"
INPUT, OUTPUT = "mean input tokens", "mean output tokens"

Figures = dict[str, float]


def figures_of(step: StepResult) -> Figures:
    latency, first_token = step.latency_seconds, step.first_token_seconds
    return {
        INPUT: step.mean_input_tokens or math.nan,
        OUTPUT: step.mean_output_tokens or math.nan,
        THROUGHPUT: step.output_tokens_per_second or math.nan,
        LATENCY: latency.p50 if latency else math.nan,
        LATENCY_P95: latency.p95 if latency else math.nan,
        FIRST_TOKEN: first_token.p50 if first_token else math.nan,
    }


@dataclass(frozen=True)
class Comparison:
    """Of one figure, with a value for each round."""

    ours: Sequence[float]
    theirs: Sequence[float]

    @property
    def ratio(self) -> float:
        return fmean(self.ours) / fmean(self.theirs)

    @property
    def noise(self) -> float:
        """How far a tool disagrees with itself."""
        return max(max(values) / min(values) - 1 for values in (self.ours, self.theirs))

    @property
    def agrees(self) -> bool:
        return abs(self.ratio - 1) <= TOLERANCE
