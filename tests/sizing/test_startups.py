"""The planner against start-ups on real GPUs, transcribed by a model from public logs."""

import json
from dataclasses import asdict, fields, replace

import pytest

from accuracy import report
from accuracy.__main__ import main
from accuracy.fit import PRIORS, fit, planning_with
from accuracy.startups import FURTHER_STARTUPS, read_startups
from accuracy.view import render
from sizing.declarations import public_data
from ullage.api.units import GIB
from ullage.sizing.calibration import FITTED, Calibration


@pytest.fixture(scope="module")
def data():
    return public_data("startups.jsonl").parent


@pytest.fixture(scope="module")
def startups(data):
    return read_startups(data / "startups.jsonl", data)


@pytest.fixture(scope="module")
def shipped(startups):
    return report.score([report.predict(each) for each in startups])


def of_study(startups, *studies):
    return [each for each in startups if each.row.study in studies]


def test_the_expected_cache_is_within_a_quarter_gib_on_average(shipped):
    assert shipped.mean_error_gib <= 0.25


def test_the_low_bound_is_never_above_what_vllm_got_and_within_a_gib_on_average(shipped):
    assert shipped.least_low_gap_gib >= 0
    assert shipped.mean_low_gap_gib <= 1


def test_the_low_bound_holds_on_start_ups_that_no_fit_has_seen(data):
    further = [report.predict(each) for each in read_startups(FURTHER_STARTUPS, data)]
    assert report.score(further).least_low_gap_gib >= 0


def test_weights_from_a_config_are_within_one_percent(startups):
    assert max(map(abs, report.weights_errors_percent(startups).values())) <= 1


def test_the_baselines_err_as_much_as_was_found_independently(startups):
    known = {"napkin": 3.8, "KAITO": 1.2, "llm-d-planner": 2.5}
    assert report.baseline_errors_gib(startups) == pytest.approx(known, abs=0.05)


def test_a_token_costs_what_vllm_logged(startups):
    for each in startups:
        observed, shape = each.row.observed, each.shape
        # Before 0.21 vLLM understates the tokens of a model with several kinds of layer.
        if observed.kv_tokens and len(shape.attention_layers) == 1 and not shape.state_layers:
            logged_bytes = observed.kv_gib * GIB / observed.kv_tokens
            planned_bytes = each.plan().kv_bytes_per_token
            assert planned_bytes == pytest.approx(logged_bytes, rel=0.005), each.row.id


def test_the_shipped_constants_are_the_fit_to_all_rows(startups):
    # Another platform's arithmetic may round the last digit the other way.
    assert asdict(FITTED) == pytest.approx(asdict(fit(startups)), abs=0.011)


def test_every_constant_has_a_prior():
    assert list(PRIORS) == [field.name for field in fields(Calibration)]


def test_the_fit_does_not_depend_on_the_shipped_constants(startups):
    rows = of_study(startups, "llmd-table")
    fitted = fit(rows)
    with planning_with(replace(FITTED, sort_copies=1.0, multicast_gib=5.0)):
        assert fit(rows) == fitted


def test_a_constant_that_no_row_informs_stays_at_its_prior(startups):
    fitted = fit(of_study(startups, "t4-lab"))
    assert fitted.fused_all_reduce_gib == PRIORS["fused_all_reduce_gib"].value


def test_a_source_that_is_left_out_has_no_say_in_its_own_prediction(startups):
    def with_less_cache(each):
        observed = each.row.observed.model_copy(update={"kv_gib": each.row.observed.kv_gib - 0.2})
        return replace(each, row=each.row.model_copy(update={"observed": observed}))

    def expected(rows):
        left_out = report.predict_left_out(rows, lambda row: row.study)
        return [each.expected_gib for each in left_out]

    first, second = of_study(startups, "mlops-b"), of_study(startups, "nemotron")
    before, after = expected(first + second), expected([*map(with_less_cache, first), *second])
    assert after[: len(first)] == before[: len(first)]
    assert after[len(first) :] != before[len(first) :]


def test_a_missed_target_is_printed_and_exits_1(data, tmp_path, monkeypatch, capsys):
    rows = [json.loads(line) for line in (data / "startups.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["id"].startswith(("t4-lab", "nemotron"))]
    rows[0]["observed"]["kv_gib"] -= 3
    (tmp_path / "startups.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "models").symlink_to(data / "models")
    monkeypatch.setenv("ULLAGE_DATA", str(tmp_path))
    assert main(["-o", "json"]) == 1
    printed = report.Report.model_validate_json(capsys.readouterr().out)
    assert not printed.targets[0].met
    assert "MISSED" in render(printed)


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [(None, 0, "Set ULLAGE_DATA"), ("not JSON", 2, "Cannot replay"), ("", 2, "no start-up")],
)
def test_without_usable_data_the_benchmark_says_why(
    content, status, message, tmp_path, monkeypatch, capsys
):
    if content is not None:
        (tmp_path / "startups.jsonl").write_text(content)
    monkeypatch.setenv("ULLAGE_DATA", str(tmp_path))
    assert main([]) == status
    assert message in capsys.readouterr().err
