"""The planner against start-ups on real GPUs, transcribed by a model from public logs."""

import json
from dataclasses import asdict, fields, replace
from pathlib import Path

import pytest

from accuracy import report
from accuracy.__main__ import main
from accuracy.fit import PRIORS, fit, planning_with
from accuracy.startups import recorded_startups
from accuracy.view import render
from sizing.geometries import geometry_of, logged_concurrency
from ullage.api.spec import ModelSpec
from ullage.api.units import GIB
from ullage.models.config import facts_from_config
from ullage.sizing.calibration import FITTED, Calibration
from ullage.sizing.model import Model


def compressed(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head"]}


# What the names of the public quantised checkpoints mean. Their own configs are not recorded.
STORAGE_BY_ENDING = {
    "fp8-dynamic": compressed(num_bits=8, type="float"),
    "w8a8": compressed(num_bits=8, type="int"),
    "w4a16": {"quant_method": "gptq", "bits": 4, "group_size": 128},
    "gptq-int8": {"quant_method": "gptq", "bits": 8, "group_size": 128},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128},
}


@pytest.fixture(scope="module")
def startups():
    return recorded_startups("fitted")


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


def test_the_low_bound_holds_on_start_ups_that_no_fit_has_seen():
    further = [report.predict(each) for each in recorded_startups("further")]
    assert report.score(further).least_low_gap_gib >= 0


@pytest.mark.parametrize(
    ("section", "label"), [("fitted", "Ullage"), ("further", "Ullage on seven further")]
)
def test_the_scores_are_those_that_the_manual_states(section, label):
    """The targets leave slack, in which a lost margin or a lost cause could hide."""
    page = (Path(__file__).parents[2] / "docs/benchmarks/accuracy.md").read_text("utf-8")
    row = next(line for line in page.splitlines() if line.startswith(f"| {label} "))
    score = report.score([report.predict(each) for each in recorded_startups(section)])
    measured = [score.mean_error_gib, score.mean_low_gap_gib, score.least_low_gap_gib]
    assert measured == pytest.approx(list(map(float, row.split("|")[2:-1])), abs=0.006)


def test_weights_from_a_config_are_within_one_percent(startups):
    assert max(map(abs, report.weights_errors_percent(startups).values())) <= 1


def weighed(startups, quantised):
    """Each row with its model. A sibling's config counts only for a quantised checkpoint."""
    for each in startups:
        row = each.row
        named = [v for k, v in STORAGE_BY_ENDING.items() if row.model.lower().endswith(k)]
        if row.config_is_sibling and not named:
            continue
        config = each.config | ({"quantization_config": named[0]} if named else {})
        online = "fp8" if row.quantization == "fp8" else None
        spec = ModelSpec(id="a/b", dtype=row.dtype or "auto", quantization=online)
        model = Model.of(spec, facts_from_config(json.dumps(config), "file"))
        if model.is_quantised == quantised:
            yield row, model


@pytest.mark.parametrize(("quantised", "tolerance"), [(False, 0.01), (True, 0.02)])
def test_weights_from_a_config_are_near_what_each_gpu_loaded(startups, quantised, tolerance):
    errors = []
    for row, model in weighed(startups, quantised):
        gpus, loaded_bytes = row.tensor_parallel, row.observed.weights_gib * GIB
        errors.append(abs(model.weights_bytes(gpus) / loaded_bytes - 1))
        assert errors[-1] <= tolerance, row.id
        assert model.weights_bytes(gpus) + model.uncertainty_bytes(gpus) >= loaded_bytes, row.id
    print(f"{len(errors)} rows: mean {sum(errors) / len(errors):.2%}, worst {max(errors):.2%}")


def test_every_logged_capacity_follows_from_the_logged_cache(startups):
    compared = 0
    for each in startups:
        row, seen = each.row, each.row.observed
        geometry = geometry_of(
            each.shape,
            row.max_model_len,
            version=row.engine_version,
            gpus=row.tensor_parallel,
            # Only windows depend on it, and their rows state it.
            batch_tokens=row.max_num_batched_tokens or 2048,
            fields={"model.dtype": row.dtype, "engine.kvCacheDtype": row.kv_cache_dtype},
        )
        # The log rounds both the cache and the concurrency to two decimals.
        low, high = (int((seen.kv_gib + half) * GIB) for half in (-0.005, 0.005))
        if seen.max_concurrency:
            least, most = logged_concurrency(geometry, low), logged_concurrency(geometry, high)
            assert least - 0.005 <= seen.max_concurrency <= most + 0.005, row.id
            compared += 1
        # These releases understate the tokens of a model with several groups of layers.
        if seen.kv_tokens and geometry.request_blocks(1) == 1:
            assert geometry.tokens(low) <= seen.kv_tokens <= geometry.tokens(high), row.id
    assert compared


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


def test_a_missed_target_is_printed_and_exits_1(startups, tmp_path, monkeypatch, capsys):
    chosen = of_study(startups, "t4-lab", "nemotron")
    for each in chosen:
        (tmp_path / each.row.config).mkdir(parents=True, exist_ok=True)
        (tmp_path / each.row.config / "config.json").write_text(json.dumps(each.config))
    rows = [each.row.model_dump() for each in chosen]
    rows[0]["observed"]["kv_gib"] -= 3
    (tmp_path / "startups.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setenv("ULLAGE_DATA", str(tmp_path))
    assert main(["-o", "json"]) == 1
    printed = report.Report.model_validate_json(capsys.readouterr().out)
    assert not printed.targets[0].met
    assert "MISSED" in render(printed)


@pytest.mark.parametrize(
    ("content", "message"), [("not JSON", "Cannot replay"), ("", "no start-up")]
)
def test_without_usable_data_the_benchmark_says_why(
    content, message, tmp_path, monkeypatch, capsys
):
    (tmp_path / "startups.jsonl").write_text(content)
    monkeypatch.setenv("ULLAGE_DATA", str(tmp_path))
    assert main([]) == 2
    assert message in capsys.readouterr().err
