import pytest

from ullage.api.facts import FactsReport
from ullage.hub.job import main


@pytest.fixture
def run_job(tmp_path, capsys):
    def run(*arguments):
        path = tmp_path / "report"
        assert main([*arguments, "--report", str(path)]) == 0
        assert capsys.readouterr().out == path.read_text() + "\n"
        assert path.stat().st_size < 4096
        return FactsReport.model_validate_json(path.read_bytes())

    return run


def test_a_claim_is_reported_as_one(run_job, folder_8b, weights_8b_bytes):
    report = run_job("--path", str(folder_8b))
    assert (report.facts.source, report.facts.weights_bytes) == ("claim", weights_8b_bytes)
    assert (report.reason, report.message) == (None, None)


def test_a_refusal_is_a_report_and_the_catalog_does_not_step_in(run_job):
    report = run_job("--id", "Qwen/Qwen3-8B")
    assert (report.facts, report.reason) == (None, "HubUnreachable")


@pytest.mark.parametrize("character", ["x", "模", "\x01", "\udcff"], ids=ascii)
def test_a_long_message_keeps_its_cause_and_its_fix(run_job, character):
    message = run_job("--path", character * 5000).message
    assert message.startswith("Cannot read")
    assert message.endswith("holds the model's config.json.")


def test_a_report_that_cannot_be_written_fails_the_job(tmp_path, folder_8b, capsys):
    assert main(["--path", str(folder_8b), "--report", str(tmp_path / "absent/report")]) == 1
    assert "Cannot write" in capsys.readouterr().err
