"""Replicas rise under load, and fall again without cutting a stream."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import inf

from demo.narrator import Narrator
from demo.pacing import limit_cpu, slowing_limit_millicores, tokens_per_second
from scenario.engines import Engine
from scenario.llm import Llm
from scenario.load import chat_client, steady_load, stream_answer, wait_for_service
from testbed.client import Manifest
from testbed.cluster import Cluster
from testbed.waiting import wait_until

PATIENCE_SECONDS = 540

# The preStop pause is 5 s, so by then the engine has had its SIGTERM.
_SIGTERM_SECONDS = 7
_DEMAND_SIGNALS = ("ArrivalRate", "QueueDepth", "KVOccupancy")


class _Watcher:
    """Tells each scaling decision once, and notes when each pod was told to stop."""

    def __init__(self, llm: Llm, tell: Narrator) -> None:
        self._llm, self._tell = llm, tell
        self._pods: set[str] = set()
        self.decisions: list[Manifest] = []
        self.stopped_at: dict[str, float] = {}

    def replicas(self) -> tuple[int, int]:
        """How many there are, and how many serve."""
        status, pods = self._llm.status(), self._llm.pod_names()
        self.stopped_at |= dict.fromkeys(self._pods - pods, time.monotonic())
        self._pods = pods
        decision = status.get("scaling", {}).get("lastDecision")
        if decision and decision not in self.decisions:
            self.decisions.append(decision)
            self._tell.say(decision["message"])
        return status["replicas"], status["readyReplicas"]

    def wait_for_several(self) -> None:
        def all_serve() -> bool:
            running, ready = self.replicas()
            return 1 < running == ready

        wait_until("more replicas to serve", all_serve, PATIENCE_SECONDS, interval_seconds=1)

    def wait_for_one(self) -> None:
        wait_until("one replica", lambda: self.replicas() == (1, 1), PATIENCE_SECONDS, 1)


def show_scaling(cluster: Cluster, llm: Llm, url: str, engine: Engine, tell: Narrator) -> None:
    watcher = _Watcher(llm, tell)
    tell.step(f"Applying load: {engine.overload.users} users at once")
    with steady_load(url, llm.name, engine.overload) as tally:
        watcher.wait_for_several()
        tell.show(llm.kubectl("get", "llm", llm.name))
        first = watcher.decisions[0]
        tell.say(
            f"The operator saw {first['runningRequests']} running, "
            f"{first['waitingRequests']} waiting and a cache {first['kvOccupancy']:.0%} full."
        )
        signal = first["signal"]
        tell.check(signal in _DEMAND_SIGNALS, f"{signal} added replicas.")
        tell.step("Removing the load")

    tell.step("Opening one long stream on each replica, and cutting scaleDownDelay to 2s")
    with ExitStack() as relays, ThreadPoolExecutor(max_workers=16) as threads:
        pod_urls = {
            pod: relays.enter_context(cluster.service_url(llm.namespace, llm.expose(pod)))
            for pod in llm.pod_names()
        }
        for pod_url in pod_urls.values():
            wait_for_service(pod_url)
        rate = max(threads.map(lambda url: tokens_per_second(url, llm.name), pod_urls.values()))
        if millicores := slowing_limit_millicores(engine.long_answer_tokens / rate):
            tell.say(
                f"At {rate:.0f} tokens a second they end too soon: pods get {millicores}m CPU."
            )
            limit_cpu(llm, millicores)
        streams = {
            pod: threads.submit(_read_long_answer, pod_url, llm.name, engine)
            for pod, pod_url in pod_urls.items()
        }
        llm.edit(autoscaling={"scaleDownDelay": "2s"})
        watcher.wait_for_one()
        tell.show(llm.kubectl("get", "llm", llm.name))
        tell.check(watcher.decisions[-1]["signal"] == "LowDemand", "low demand removed them again.")
        cut = [f"{pod}: {error}" for pod, s in streams.items() if (error := s.exception())]
    llm.edit(autoscaling={"scaleDownDelay": None})
    llm.kubectl("delete", "services", *pod_urls)

    for failure in sorted({*tally.failures, *cut}):
        tell.say(failure)
    answered = len(tally.answers) + len(streams)
    tell.check(not tally.failures and not cut, f"all {answered} requests were answered in full.")
    outlasted = max((s.result() - watcher.stopped_at.get(pod, inf) for pod, s in streams.items()))
    tell.check(
        outlasted > _SIGTERM_SECONDS,
        f"a stream went on for {outlasted:.0f} s after its pod was told to stop.",
    )


def _read_long_answer(url: str, model: str, engine: Engine) -> float:
    """Returns when it ended."""
    with chat_client(url) as client:
        for _ in stream_answer(client, model, "Tell me a long story.", engine.long_answer_tokens):
            pass
    return time.monotonic()
