"""`ullage loadtest` and `ullage status` from outside the cluster, through its port-forward."""

import json
import subprocess
import sys

import pytest

from testbed.waiting import wait_until

KEY = "open-sesame"


@pytest.fixture
def ullage(cluster, namespace):
    """Starts the command, and ends it with the test."""
    started = []

    def start(*arguments, key=KEY):
        command = [sys.executable, "-m", "ullage", *arguments, "-n", namespace]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = cluster.environment | {"ULLAGE_API_KEY": key}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_ramp_passes_the_gateway_with_its_key_and_status_shows_the_load(
    cluster, namespace, deploy, ullage
):
    secret = ("secret", "generic", "loadtest-keys", f"--from-literal=tester={KEY}")
    cluster.kubectl("create", *secret, "-n", namespace)
    llm = deploy(
        model={"id": "standin/sharded-8b"},
        engine={"overrides": {"maxNumSeqs": 2}},
        gateway={"replicas": 1, "apiKeySecretRef": {"name": "loadtest-keys"}},
    )
    llm.wait_for("Ready", "Serving", 120)
    lengths = ("--input-tokens=200", "--output-tokens=20")
    any_pace = ("--target-first-token-seconds=60", "--target-tokens-per-second=0")
    ramp = ("loadtest", llm.name, *lengths, *any_pace, "--output=json")

    refused = ullage(*ramp, key="wrong")
    test = ullage(*ramp, "--users=1,4", "--step-seconds=2")
    assert "401" in refused.communicate()[1]
    assert refused.returncode == 2
    out, err = test.communicate()
    assert test.returncode == 0, err
    report = json.loads(out)
    subject, (alone, crowded) = report["subject"], report["steps"]
    assert (subject["name"], subject["maxNumSeqs"]) == (f"{namespace}/{llm.name}", 2)
    assert any("port-forward" in note for note in report["notes"])
    for step in (alone, crowded):
        assert (step["errors"], step["ooms"], step["gpuUsedBytes"]) == (0, 0, None)
        assert (step["meanInputTokens"], step["meanOutputTokens"]) == (200, 20)
        assert step["peakKvOccupancy"] > 0
    assert (alone["peakRunningRequests"], crowded["peakRunningRequests"]) == (1, 2)
    assert crowded["peakQueueDepth"] >= 1

    def busy_status():
        words = " ".join(ullage("status", llm.name, "--output=wide").communicate()[0].split())
        assert "Live load engines 2 requests running" in words, words
        assert "gateways 0 requests waiting" not in words, words
        return words

    ullage("loadtest", llm.name, *any_pace, "--users=6", "--step-seconds=60", "--output-tokens=20")
    (engine,) = llm.pod_names()
    assert f"{engine}: KV " in wait_until("status to show the load", busy_status)
