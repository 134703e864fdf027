"""Watches one replica start, loads it, and samples its pod meanwhile."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpu_suite import sampler
from gpu_suite.run import Run
from gpu_suite.samples import Sample, filling_workload, read_samples
from gpu_suite.startup import read_cache_tokens, read_startup
from scenario.llm import Llm
from scenario.load import steady_load, wait_for_service
from testbed.cluster import Cluster, TestbedError
from testbed.waiting import wait_until
from ullage.api.plan import Plan
from ullage.api.spec import LLMDeploymentSpec
from ullage.manifests.engine_pod import PORT
from ullage.manifests.names import ENGINE

_START_UP_SECONDS = 45 * 60
_POLL_SECONDS = 1
_RETRY_SECONDS = 5 * 60
_LONGEST_LOAD_SECONDS = 5 * 60
_SAMPLES_A_VISIT = 20
_SAMPLE_INTERVAL_SECONDS = 0.1
# Any other reason for not being ready needs a person. A node autoscaler may end Unschedulable.
_UNDER_WAY = {
    "Waiting",
    "ReadingModel",
    "WaitingForModel",
    "Unschedulable",
    "Starting",
    "GatewayStarting",
}
# The kubelet tries a failed pull again.
_MAY_PASS = {"PodCannotStart", "FactsJobCannotStart", "GatewayCannotStart"}


def measure(cluster: Cluster, llm: Llm, full_load_samples: int) -> Run:
    """The load ends once that many samples were taken at full load, or its time is up."""
    started = datetime.now(UTC)
    try:
        wait_until_serving(llm)
    except TestbedError as error:
        if not (pods := llm.pod_names()):
            raise
        return replace(_unloaded(llm, min(pods), started), start_failure=str(error))
    (pod,) = llm.pod_names()
    run = _unloaded(llm, pod, started)
    spec, plan = run.spec, run.plan
    samples = _sample(llm, pod, count=1, check=True)
    cache_tokens = read_cache_tokens(samples[0].metrics)
    workload = filling_workload(plan, cache_tokens or plan.kv_cache_tokens)
    # The gateway would keep the cache from filling.
    with cluster.service_url(llm.namespace, llm.expose(pod)) as url:
        wait_for_service(url)
        deadline = time.monotonic() + _LONGEST_LOAD_SECONDS
        with steady_load(url, spec.model.served_name or llm.name, workload) as tally:
            while (
                sum(sample.at_full_load for sample in samples) < full_load_samples
                and time.monotonic() < deadline
                and not tally.failures
            ):
                # Unchecked: an engine that dies under load is a result, and deserves its report.
                samples += _sample(llm, pod, _SAMPLES_A_VISIT, check=False)
    return replace(
        run,
        cache_tokens=cache_tokens,
        samples=samples,
        answers=len(tally.answers),
        failures=tally.failures,
        engine_survived=_never_restarted(llm, pod),
    )


def wait_until_serving(llm: Llm) -> None:
    last_under_way = time.monotonic()

    def is_serving() -> bool:
        nonlocal last_under_way
        ready = {entry["type"]: entry for entry in llm.status()["conditions"]}["Ready"]
        if ready["reason"] in _UNDER_WAY:
            last_under_way = time.monotonic()
        retrying = time.monotonic() - last_under_way < _RETRY_SECONDS
        assert ready["reason"] not in _UNDER_WAY, ready["message"]
        assert not (ready["reason"] in _MAY_PASS and retrying), ready["message"]
        if ready["status"] != "True":
            raise TestbedError(f"{llm.name} does not start: {ready['reason']}. {ready['message']}")
        return True

    wait_until(f"{llm.name} to serve", is_serving, _START_UP_SECONDS, _POLL_SECONDS)


def _unloaded(llm: Llm, pod: str, started: datetime) -> Run:
    """The plan and the log. After a crash, the log of the last attempt holds the figures."""
    live, logs = llm.get(), ("logs", "-n", llm.namespace, pod, "-c", ENGINE)
    log = "\n".join(llm.client.kubectl(*logs, *more, check=False) for more in ([], ["--previous"]))
    return Run(
        started=started,
        spec=LLMDeploymentSpec.model_validate(live["spec"]),
        plan=Plan.model_validate(live["status"]["plan"]),
        startup=read_startup(log),
        cache_tokens=None,
        samples=[],
        answers=0,
        failures=[],
        engine_survived=False,
    )


def _sample(llm: Llm, pod: str, count: int, check: bool) -> list[Sample]:
    source = Path(sampler.__file__).read_text()
    arguments = (f"http://127.0.0.1:{PORT}/metrics", str(count), str(_SAMPLE_INTERVAL_SECONDS))
    in_pod = ("exec", "-n", llm.namespace, pod, "-c", ENGINE, "--")
    return read_samples(
        llm.client.kubectl(*in_pod, "python3", "-c", source, *arguments, check=check)
    )


def _never_restarted(llm: Llm, name: str) -> bool:
    restarts = [
        container["restartCount"]
        for pod in llm.pods()
        if pod["metadata"]["name"] == name
        for container in pod["status"].get("containerStatuses", [])
    ]
    return bool(restarts) and not any(restarts)
