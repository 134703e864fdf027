"""A start that stumbles or fails, on a stand-in for the cluster's answers."""

import json
from types import SimpleNamespace

import pytest

from gpu_suite import measure as measuring
from gpu_suite.verdicts import failed_checks, report
from sizing.declarations import declare, plan
from testbed.errors import TestbedError


def passing_through(*reasons, pods=("pod",)):
    """An LLMDeployment whose Ready condition gives these reasons, and keeps the last."""
    left = list(reasons)

    def status():
        reason = left.pop(0) if len(left) > 1 else left[0]
        ready = {"type": "Ready", "status": str(reason == "Serving"), "reason": reason}
        return {"conditions": [ready | {"message": "the cause"}]}

    live = {"spec": declare().to_json(), "status": {"plan": plan("L4").to_json()}}
    return SimpleNamespace(
        name="measured",
        namespace="gpu",
        status=status,
        get=lambda: live,
        pod_names=lambda: set(pods),
        client=SimpleNamespace(kubectl=lambda *_, check: "Model loading took 15.5 GiB"),
    )


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(measuring, "_POLL_SECONDS", 0)


@pytest.mark.parametrize("reason", ["PodCannotStart", "FactsJobCannotStart"])
def test_a_failed_pull_may_pass_but_not_last(reason, monkeypatch):
    measuring.wait_until_serving(passing_through("Starting", reason, reason, "Serving"))
    monkeypatch.setattr(measuring, "_RETRY_SECONDS", 0)
    with pytest.raises(TestbedError, match=reason):
        measuring.wait_until_serving(passing_through(reason))


def test_an_engine_that_does_not_start_still_gets_its_row():
    run = measuring.measure(None, passing_through("Starting", "EngineCrashing"), 1)
    *lines, row = report(run).splitlines()
    assert "serving" in failed_checks(run)
    assert "EngineCrashing. the cause" in lines[-1]
    assert json.loads(row)["observed"]["weights_gib"] == 15.5


def test_a_refusal_has_no_row_since_no_engine_ran():
    with pytest.raises(TestbedError, match="DoesNotFit"):
        measuring.measure(None, passing_through("DoesNotFit", pods=()), 1)
