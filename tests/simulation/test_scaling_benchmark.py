import json
import math
from xml.etree import ElementTree

import pytest

from scaling_replay import store
from scaling_replay.__main__ import main
from scaling_replay.frontier import cost_at
from scaling_replay.loads import resampled, shaped_load, traced_load
from scaling_replay.measure import Case, Point
from scaling_replay.search import Search
from scaling_replay.settings import AUTOSCALERS, FIXED, Baseline, Knob
from scaling_replay.verdict import judge
from ullage.simulation.request import Request

HPA = AUTOSCALERS[0]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ULLAGE_CACHE_DIR", str(tmp_path / "cache"))


def points(*pairs, policy="any"):
    return [Point(policy, {}, *pair) for pair in pairs]


@pytest.mark.parametrize(
    ("attainment", "gpu_hours", "reaches"),
    [(0.5, 4, True), (0.85, 5, True), (0.9, 6, True), (0.92, 7, True), (0.99, 10, False)],
)
def test_a_cost_is_read_off_the_frontier_and_never_extrapolated(attainment, gpu_hours, reaches):
    cost = cost_at(points((4, 0.8), (10, 0.98), (9, 0.85), (6, 0.9), (12, 0.97)), attainment)
    assert (cost.gpu_hours, cost.reaches) == (pytest.approx(gpu_hours), reaches)


@pytest.mark.parametrize(
    ("ours", "varying", "misses"),
    [
        ((7.9, 0.9), True, []),
        ((8.1, 0.9), True, ["saves 19.0% against HPA on the queue, not 20%"]),
        ((8.1, 0.9), False, []),
        ((10.0, 0.9), False, []),
        ((10.1, 0.9), False, ["beaten on both counts by HPA on the queue"]),
        ((9.0, 0.6), False, ["beaten on both counts by fixed count"]),
    ],
)
def test_each_target_can_be_missed(ours, varying, misses):
    others = [Point(each.name, {}, 10 + n, 0.9) for n, each in enumerate(AUTOSCALERS)]
    others += points((8.5, 0.7), (20, 0.9), policy=FIXED.name)
    assert judge(*points(ours), others, varying).misses == misses


def test_a_case_without_baselines_is_not_won():
    assert judge(*points((1, 1.0)), [], varying=False).misses


@pytest.mark.parametrize("best_window", [0, 2, 3, 5])
def test_the_search_finds_the_best_setting_in_few_replays(best_window):
    knobs = [Knob("target", 5, range(1, 33)), Knob("window", 3, range(7))]

    def measure(setting):
        waste = 1 + abs(setting["window"] - best_window) / 5
        return Point("", setting, waste * 100 / setting["target"], 1 - setting["target"] / 100)

    tried = Search(Baseline("", knobs, None, (20, 3)), 0.895, measure).run()
    assert cost_at(tried, 0.895).nearest.setting == {"target": 10, "window": best_window}
    assert len(tried) < 15


def test_results_of_other_code_are_used_only_on_request_and_marked(monkeypatch):
    case = Case(shaped_load("step", seed=0, minutes=2), 60)
    measured = store.Store(case, accepts_stale=False).measure(HPA, HPA.defaults)
    assert store.Store(case, accepts_stale=False).points == [measured]
    assert store.Store(Case(case.load, 300), accepts_stale=True).points == []
    monkeypatch.setattr(store, "code_digest", lambda: "edited")
    assert store.Store(case, accepts_stale=False).points == []
    assert [each.stale for each in store.Store(case, accepts_stale=True).points] == [True]


@pytest.mark.parametrize("factor", [0.3, 2.5])
def test_resampling_keeps_conversations_whole_and_copies_apart(factor):
    trace = [Request(n, 2000, 5, (0, 1 + n % 300, 1000 + n)) for n in range(900)]
    made = resampled(trace, factor, seed=1)
    assert len(made) == pytest.approx(900 * factor, rel=0.2)
    assert len({request.prefix[:2] for request in made}) == len(made) / 3


@pytest.mark.parametrize(("busy_minutes", "varying"), [(20, False), (5, True)])
def test_a_trace_is_sized_by_its_busiest_minute_and_judged_by_its_shape(busy_minutes, varying):
    times = [*range(60 * busy_minutes), 1200]
    load = traced_load("mine", [Request(at, 3000, 100) for at in times], seed=0)
    assert load.peak_replicas() == pytest.approx(6, rel=0.15)
    assert load.is_varying == varying


def test_a_trace_file_is_a_load_with_json_and_a_plot(tmp_path, capsys):
    trace, plot = tmp_path / "mine.csv", tmp_path / "plot.svg"
    rows = [f"{n * 0.7},14000,2\n" for n in range(100)]
    trace.write_text("".join(["time,input_tokens,output_tokens\n", *rows]))
    code = main([str(trace), "--start-up=60", f"--plot={plot}", "-o", "json"])
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["case"], code) == ("mine/60s", bool(result["verdict"]["misses"]))
    assert len(result["verdict"]["costs"]) == 5
    assert "simulated" in "".join(ElementTree.parse(plot).getroot().itertext())
    for point in result["baselines"]:
        if point["policy"] == FIXED.name:
            hours = point["setting"]["replicas"] * result["minutes"] / 60
            assert math.isclose(point["gpu_hours"], hours)


@pytest.mark.parametrize(("load", "words"), [("stepp", "is no file"), ("mooncake", "ULLAGE_DATA")])
def test_a_load_that_is_not_there_is_bad_input(load, words, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("ULLAGE_DATA", str(tmp_path))
    assert main([load]) == 2
    assert words in capsys.readouterr().err
