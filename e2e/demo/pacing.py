"""Slows the engines of a fast host, where the longest answer would end before its pod stops.

More work would not do: it would fill the cache, and so keep the replicas from falling.
"""

import json
import time

from scenario.llm import Llm
from scenario.load import chat_client, stream_answer
from testbed.waiting import wait_until
from ullage.manifests.names import ENGINE

_TRIAL_TOKENS = 32
_LONG_ENOUGH_SECONDS = 20
_AIM_SECONDS = 30
_LEAST_MILLICORES = 10


def tokens_per_second(url: str, model: str) -> float:
    with chat_client(url) as client:
        started = time.monotonic()
        for _ in stream_answer(client, model, "Count to fifty.", _TRIAL_TOKENS):
            pass
        return _TRIAL_TOKENS / (time.monotonic() - started)


def slowing_limit_millicores(answer_seconds: float) -> int | None:
    """The share of its one core that stretches an engine's answer. None if it is long enough."""
    if answer_seconds >= _LONG_ENOUGH_SECONDS:
        return None
    return max(_LEAST_MILLICORES, int(1000 * answer_seconds / _AIM_SECONDS))


def limit_cpu(llm: Llm, millicores: int) -> None:
    """In place, since a change to the spec would replace the pods."""
    cpu = {"cpu": f"{millicores}m"}
    container = {"name": ENGINE, "resources": {"requests": cpu, "limits": cpu}}
    patch = json.dumps({"spec": {"containers": [container]}})
    for pod in llm.pod_names():
        llm.kubectl("patch", "pod", pod, "--subresource=resize", "-p", patch)

    def applied() -> bool:
        statuses = [pod["status"]["containerStatuses"][0] for pod in llm.pods()]
        return all("cpu" in status["resources"]["limits"] for status in statuses)

    wait_until("the CPU limit to apply", applied, 120)
