"""Predictions, their scores and the targets."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import mean

from accuracy.baselines import BASELINES
from accuracy.fit import fit, planning_with
from accuracy.startups import Row, Startup
from ullage.api.base import Record
from ullage.api.units import GIB

MEAN_ERROR_TARGET_GIB = 0.25
LEFT_OUT_ERROR_TARGET_GIB = 0.35
LOW_BOUND_GAP_TARGET_GIB = 1.0
WEIGHTS_ERROR_TARGET_PERCENT = 1.0


class Prediction(Record):
    id: str
    observed_gib: float
    expected_gib: float
    low_gib: float


class Score(Record):
    rows: int
    mean_error_gib: float
    worst_error_gib: float
    mean_low_gap_gib: float
    least_low_gap_gib: float
    """Negative when the low bound was above what vLLM got."""


class Group(Record):
    name: str
    shipped: Score
    left_out: Score | None
    baseline_errors_gib: dict[str, float]


class Target(Record):
    name: str
    value: float
    limit: float
    met: bool


class Report(Record):
    sources: list[Group]
    overall: Group
    publisher_left_out: Score
    further: Group
    weights_errors_percent: dict[str, float]
    fitted: dict[str, float]
    targets: list[Target]
    predictions: list[Prediction]
    left_out_predictions: list[Prediction]


def predict(startup: Startup) -> Prediction:
    plan = startup.plan()
    return Prediction(
        id=startup.row.id,
        observed_gib=startup.row.observed.kv_gib,
        expected_gib=plan.budget.kv_cache_bytes / GIB,
        low_gib=plan.kv_cache_low_bytes / GIB,
    )


def predict_left_out(
    startups: Sequence[Startup], group_of: Callable[[Row], str]
) -> list[Prediction]:
    """Each group is planned with constants fitted to the others alone."""
    predictions = []
    for group in dict.fromkeys(group_of(each.row) for each in startups):
        with planning_with(fit([each for each in startups if group_of(each.row) != group])):
            predictions += [predict(each) for each in startups if group_of(each.row) == group]
    return predictions


def score(predictions: Sequence[Prediction]) -> Score:
    errors = [abs(each.expected_gib - each.observed_gib) for each in predictions]
    gaps = [each.observed_gib - each.low_gib for each in predictions]
    return Score(
        rows=len(predictions),
        mean_error_gib=mean(errors),
        worst_error_gib=max(errors),
        mean_low_gap_gib=mean(gaps),
        least_low_gap_gib=min(gaps),
    )


def baseline_errors_gib(startups: Sequence[Startup]) -> dict[str, float]:
    return {
        name: mean(abs(estimate(each) - each.row.observed.kv_gib) for each in startups)
        for name, estimate in BASELINES.items()
    }


def weights_errors_percent(startups: Sequence[Startup]) -> dict[str, float]:
    def error_percent(startup: Startup) -> float:
        derived_gib = startup.plan(states_weights=False).budget.weights_bytes / GIB
        return 100 * (derived_gib / startup.row.observed.weights_gib - 1)

    return {each.row.id: error_percent(each) for each in startups if each.config_tells_weights}


def build_report(startups: Sequence[Startup], further: Sequence[Startup]) -> Report:
    """`further` takes no part in any fit, nor in the targets."""
    shipped = [predict(each) for each in [*startups, *further]]
    left_out = predict_left_out(startups, lambda row: row.study)

    def group(name: str, members: Sequence[Startup]) -> Group:
        ids = {each.row.id for each in members}
        refitted = [each for each in left_out if each.id in ids]
        return Group(
            name=name,
            shipped=score([each for each in shipped if each.id in ids]),
            left_out=score(refitted) if refitted else None,
            baseline_errors_gib=baseline_errors_gib(members),
        )

    studies = dict.fromkeys(each.row.study for each in startups)
    overall = group("all", startups)
    weights_errors = weights_errors_percent(startups)
    return Report(
        sources=[group(s, [each for each in startups if each.row.study == s]) for s in studies],
        overall=overall,
        publisher_left_out=score(predict_left_out(startups, lambda row: row.publisher)),
        further=group("further, never fitted", further),
        weights_errors_percent=weights_errors,
        fitted=asdict(fit(startups)),
        targets=targets(overall.shipped, score(left_out), weights_errors),
        predictions=shipped,
        left_out_predictions=left_out,
    )


def targets(shipped: Score, left_out: Score, weights_errors: dict[str, float]) -> list[Target]:
    worst_weights = max(map(abs, weights_errors.values()), default=0.0)
    limits = [
        ("Mean error, GiB", shipped.mean_error_gib, MEAN_ERROR_TARGET_GIB),
        (
            "Mean error with the source left out, GiB",
            left_out.mean_error_gib,
            LEFT_OUT_ERROR_TARGET_GIB,
        ),
        ("Low bound above the real cache, GiB at most", -shipped.least_low_gap_gib, 0.0),
        (
            "Low bound under the real cache, GiB on average",
            shipped.mean_low_gap_gib,
            LOW_BOUND_GAP_TARGET_GIB,
        ),
        (
            f"Weights from {len(weights_errors)} configs, worst error in %",
            worst_weights,
            WEIGHTS_ERROR_TARGET_PERCENT,
        ),
    ]
    return [
        Target(name=n, value=value, limit=limit, met=value <= limit) for n, value, limit in limits
    ]
