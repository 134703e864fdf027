"""Logs from public reports, with model-labelled phases."""

import json
import os
from pathlib import Path

import pytest

from diagnosis.logs import diagnose

DATA = Path(os.environ.get("ULLAGE_DATA", Path(__file__).parents[3] / "shared" / "data"))

pytestmark = pytest.mark.skipif(
    not (DATA / "failures.jsonl").exists(), reason=f"no public logs in {DATA}; set ULLAGE_DATA"
)


def test_nearly_all_fragments_get_their_phase_and_none_a_wrong_one():
    cases = [json.loads(line) for line in (DATA / "failures.jsonl").read_bytes().splitlines()]
    found = [(case, diagnose(case["log"].encode())) for case in cases]
    missed = {case["id"]: got.phase for case, got in found if got.phase != case["phase"]}
    assert set(missed.values()) <= {"unknown"}
    assert len(missed) <= 0.05 * len(cases)
    for blame in ("fragmentation", "other_process"):
        labelled = [(case[blame], getattr(got, blame)) for case, got in found]
        assert all(bool(got) == label for label, got in labelled if label is not None)


@pytest.mark.parametrize(
    ("name", "phase"),
    [("healthy", "none"), ("gated-model", "not_memory"), ("preflight",) * 2, ("warmup",) * 2],
)
def test_whole_logs_get_their_phase_from_lines_that_they_hold(name, phase):
    log = (DATA / "logs" / f"0.19-h100-{name}.log").read_bytes()
    diagnosis = diagnose(log)
    assert diagnosis.phase == phase
    assert diagnosis.evidence
    assert all(line.encode() in log for line in diagnosis.evidence)
