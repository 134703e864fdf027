"""A case, run and judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from scaling_replay.frontier import Cost, cost_at, rank
from scaling_replay.measure import Case, Point, measure_ullage
from scaling_replay.search import Search
from scaling_replay.settings import AUTOSCALERS, FIXED
from scaling_replay.store import Store

WANTED_SAVING = 0.2


@dataclass(frozen=True)
class Verdict:
    costs: dict[str, Cost]
    """Of each baseline at Ullage's attainment."""
    best_tuned: str | None
    saving: float | None
    """Against the best tuned autoscaler. If that attains less, against its highest attainment."""
    saving_against_fixed: float | None
    beaten_by: list[Point]
    misses: list[str]


@dataclass(frozen=True)
class Result:
    case: str
    deployment: str
    requests: int
    minutes: float
    mean_replicas: float
    peak_replicas: float
    initial_replicas: int
    varying: bool
    ullage: Point
    baselines: list[Point]
    verdict: Verdict


def run_case(case: Case, *, ullage_only: bool, accepts_stale: bool) -> Result:
    load, store = case.load, Store(case, accepts_stale)
    ours = measure_ullage(case)
    points = store.points if ullage_only else _tune_baselines(store, ours.attainment)
    return Result(
        case=f"{load.name}/{case.start_up_seconds}s",
        deployment=load.deployment.name,
        requests=len(load.requests),
        minutes=load.seconds / 60,
        mean_replicas=load.mean_replicas,
        peak_replicas=load.peak_replicas(),
        initial_replicas=load.initial_replicas,
        varying=load.is_varying,
        ullage=ours,
        baselines=points,
        verdict=judge(ours, points, load.is_varying),
    )


def judge(ours: Point, points: Sequence[Point], varying: bool) -> Verdict:
    costs = {
        baseline.name: cost
        for baseline in (*AUTOSCALERS, FIXED)
        if (cost := cost_at((p for p in points if p.policy == baseline.name), ours.attainment))
    }
    savings = {name: 1 - ours.gpu_hours / cost.gpu_hours for name, cost in costs.items()}
    autoscalers = [name for name in costs if name != FIXED.name]
    best = min(autoscalers, key=lambda name: rank(costs[name]), default=None)
    beaten_by = [point for point in points if _beats(point, ours)]
    misses = []
    if len(costs) <= len(AUTOSCALERS):
        misses.append("not judged: some baselines have no results yet")
    if beaten_by:
        names = ", ".join(dict.fromkeys(point.policy for point in beaten_by))
        misses.append(f"beaten on both counts by {names}")
    if varying and best and savings[best] < WANTED_SAVING:
        misses.append(f"saves {savings[best]:.1%} against {best}, not {WANTED_SAVING:.0%}")
    saving = savings[best] if best else None
    return Verdict(costs, best, saving, savings.get(FIXED.name), beaten_by, misses)


def _tune_baselines(store: Store, attainment: float) -> list[Point]:
    """What earlier runs happened to try is left out, so that the result does not depend on them."""
    points = [store.measure(baseline, baseline.defaults) for baseline in AUTOSCALERS]
    for baseline in (*AUTOSCALERS, FIXED):
        tried = Search(baseline, attainment, partial(store.measure, baseline)).run()
        points += [point for point in tried if point not in points]
    return points


def _beats(point: Point, ours: Point) -> bool:
    """No worse on either count, and better on one."""
    gains = (ours.gpu_hours - point.gpu_hours, point.attainment - ours.attainment)
    return min(gains) >= 0 and max(gains) > 0
