import json
from xml.etree import ElementTree

import pytest
import yaml
from typer.testing import CliRunner

from ullage.cli.app import app

MODEL = ("Qwen/Qwen3-8B", "--gpu", "L40S")
LIGHT = [(second, 500, 50) for second in range(0, 20, 2)]
# Requests that fill an L40S about three times over.
HEAVY = [(second / 3, 6000, 300) for second in range(150)]


@pytest.fixture
def simulate(tmp_path):
    def run(rows, *arguments, spec=None):
        trace = tmp_path / "trace.csv"
        lines = ["time,input_tokens,output_tokens", *(",".join(map(str, row)) for row in rows)]
        trace.write_text("\n".join(lines))
        source = MODEL
        if spec is not None:
            base = {"model": {"id": MODEL[0]}, "context": {"maxTokens": 8192}}
            head = {"apiVersion": "ullage.dev/v1alpha1", "kind": "LLMDeployment"}
            manifest = tmp_path / "chat.yaml"
            manifest.write_text(yaml.dump({**head, "metadata": {"name": "a"}, "spec": base | spec}))
            source = ("-f", manifest, *MODEL[1:])
        return ullage("simulate", trace, *source, *arguments)

    return run


@pytest.fixture
def report(simulate):
    def run(rows, *arguments, spec=None):
        result = simulate(rows, *arguments, "-o", "json", spec=spec)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


def ullage(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_stated_speeds_give_the_latency_and_the_gpu_time_that_follow_from_them(report):
    speeds = ("--tokens-per-second", 20, "--loaded-tokens-per-second", 20)
    rows = [(0, 2048, 101), (30, 2048, 101)]
    found = report(rows, *speeds, "--prefill-tokens-per-second", 8192, "--replicas", 3, "--gpus", 2)
    latency = {name: figures["p50"] for name, figures in found["latency"].items()}
    assert found["simulated"] is True
    assert latency["firstTokenSeconds"] == pytest.approx(0.25 + 0.05, abs=0.03)
    assert latency["outputTokenSeconds"] == pytest.approx(0.05, rel=0.01)
    assert found["gpuHours"] * 3600 == pytest.approx(6 * (30 + latency["requestSeconds"]), rel=0.01)
    assert found["replicas"] == {"mean": pytest.approx(3, rel=0.01), "peak": 3}
    assert (found["attainment"], found["decisions"]) == (1, [])


def test_overload_adds_replicas_which_serve_after_the_start_up_time(report):
    found = report(HEAVY, "--start-up-seconds", 15, spec={"autoscaling": {"maxReplicas": 3}})
    added_at = found["decisions"][0]["seconds"]
    ready_at = next(count["seconds"] for count in found["timeline"] if count["ready"] > 1)
    assert ready_at - added_at == pytest.approx(15, abs=1)
    assert 1 < found["replicas"]["mean"] < found["replicas"]["peak"] == 3
    assert "reached its maximum, 3" in found["warnings"][0]
    counts = found["requests"]
    assert sum(counts[key] for key in ("withinTarget", "late", "slow", "refused")) == len(HEAVY)


def test_a_sleeping_model_holds_the_request_that_wakes_it(report):
    sleep = ("--min-replicas", 0, "--max-replicas", 1, "--initial-replicas", 0)
    found = report([(0, 100, 10)], *sleep, "--start-up-seconds", 200)
    assert 200 < found["latency"]["firstTokenSeconds"]["p50"] < 205


def test_the_queue_bounds_hold_for_each_gateway_pod(report):
    def refused(**gateway):
        found = report([(0, 8000, 100)] * 60, spec={"gateway": gateway})
        return found["requests"]["refusedByReason"]

    short = {"maxRequests": 5, "maxWait": "10m"}
    assert refused(replicas=1, queue=short)["queue_full"] > refused(queue=short)["queue_full"]
    assert set(refused(queue={"maxWait": "1s"})) == {"queue_timeout"}


def test_with_no_gateway_nothing_is_refused_and_the_engines_queue(report):
    found = report(HEAVY, "--no-gateway")
    assert found["requests"]["served"] == len(HEAVY)
    assert found["latency"]["firstTokenSeconds"]["p99"] > 30


def test_long_prompts_are_refused_and_long_answers_are_cut(report):
    context = {"maxTokens": 8192, "maxInputTokens": 1000, "maxOutputTokens": 11}
    found = report([(0, 1001, 5), (1, 1000, 5000)], spec={"context": context})
    assert found["requests"]["refusedByReason"] == {"too_long": 1}
    assert found["latency"]["requestSeconds"]["p50"] < 1
    assert found["attainment"] == 0.5
    assert "maxInputTokens" in found["warnings"][0]
    assert "1 answer" in found["warnings"][1]


def test_the_rate_multiplies_the_requests_and_keeps_the_time(report):
    found = report(LIGHT, "--rate", 3)
    assert found["requests"]["total"] == 3 * len(LIGHT)
    assert 18 < found["seconds"] < 22


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        (("--target-percent", 100), 0, "meets 100%"),
        (("--target-percent", 50, "--target-tokens-per-second", 500), 1, "no replica count meets"),
        (("--target-percent", 50, "--target-first-token-seconds", 0), 1, "misses 50%"),
        (("--gpus", 1, "--concurrency", 500), 1, "does not fit"),
        (("--replicas", 2, "--max-replicas", 3), 2, "--replicas is a fixed count"),
        (("--min-replicas", 2), 2, "Give --max-replicas too"),
        (("--min-replicas", 3, "--max-replicas", 2), 2, "--min-replicas must not exceed"),
        (("--max-replicas", 2, "--target-kv-occupancy", 80), 2, "--target-kv-occupancy"),
        (("--max-replicas", 2, "--scale-down-delay", "soon"), 2, "--scale-down-delay: must be a"),
        (("--min-replicas", 0, "--max-replicas", 2, "--no-gateway"), 2, "needs the gateway"),
        (("--initial-replicas", 2), 2, "within the replica bounds"),
        (("--rate", "nan"), 2, "--rate: should be less than or equal to 1000"),
        (("--replicas", 0), 2, "--replicas: should be greater than or equal to 1"),
        (("--rate", 0.001), 2, "leaves none"),
        (("--kv-cache-tokens", 100), 2, "cannot hold one request"),
        (("--tokens-per-second", 90_000), 2, "Give one user's speed"),
        (("--context", 400), 2, "Raise --context"),
        (("--plot", "plot.png"), 2, ".svg"),
        (("--plot", "no/such/plot.svg"), 2, "no folder"),
        (("--trace", "other.csv"), 2, "Give a trace"),
    ],
)
def test_the_exit_code_and_the_words_tell_the_outcome(simulate, arguments, exit_code, words):
    result = simulate(LIGHT, *arguments)
    assert result.exit_code == exit_code
    assert words in " ".join((result.stderr if exit_code == 2 else result.stdout).split())


def test_a_stray_date_is_refused(simulate):
    result = simulate([("1970-01-01 00:00", 5, 5), ("2025-01-01 00:00", 5, 5)])
    assert (result.exit_code, "stray date" in result.stderr) == (2, True)


def test_the_report_says_which_columns_were_taken(tmp_path):
    (path := tmp_path / "log.csv").write_text("sent,time,asked,said\n0,7,100,10\n3000,8,300,30")
    columns = ("--time-column", "sent", "--input-column", "asked", "--output-column", "said")
    arguments = ("simulate", path, *MODEL, *columns, "--time-unit", "ms")
    assert ullage(*arguments).stdout.splitlines()[1:3] == [
        "2 requests in 0:00:03, with a mean of 200 input and 20 output tokens",
        "Columns: time in ms from sent, input from asked, output from said",
    ]
    assert json.loads(ullage(*arguments, "-o", "json").stdout)["trace"] == {
        "columns": {"time": "sent", "input": "asked", "output": "said"},
        "timeUnit": "ms",
    }


def test_the_trace_may_be_named_by_an_option(tmp_path, report):
    expected = report(LIGHT)
    result = ullage("simulate", *MODEL, "--trace", tmp_path / "trace.csv", "-o", "json")
    assert json.loads(result.stdout) == expected


@pytest.mark.parametrize("rows", [HEAVY, [(0, 1, 1)]])
def test_the_report_and_its_plot_show_replicas_over_time(simulate, tmp_path, rows):
    result = simulate(rows, "--max-replicas", 2, "--plot", tmp_path / "plot.svg")
    words = list(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert result.stdout.splitlines()[0] in words
    assert result.stdout.startswith("Simulated: ")
    assert "     1 ███" in result.stdout
    assert "Replicas" in words


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("--max-replicas", 2, "--idle-timeout", "1m"), ["Add --min-replicas 0."]),
        (("--max-replicas", 2, "--idle-timeout", "1m", "--min-replicas", 0), []),
        (("--target-percent", 0.95), ["For 95%, write 95."]),
    ],
)
def test_an_option_that_is_likely_a_slip_gets_a_warning(report, arguments, advice):
    assert [text.split(". ")[-1] for text in report(LIGHT, *arguments)["warnings"]] == advice
