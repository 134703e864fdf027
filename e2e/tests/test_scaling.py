"""Sleeping, waking and giving replicas up, with real pods."""

import json

from scenario.load import chat_client, stream_answer, wait_for_service
from testbed.waiting import wait_until

MODEL = {"id": "standin/sharded-8b"}


def test_an_idle_model_sleeps_and_each_request_wakes_it_even_across_an_operator_restart(
    cluster, namespace, deploy
):
    """Loading takes longer than both the queue's wait and the idle timeout."""
    llm = deploy(
        model=MODEL,
        autoscaling={"minReplicas": 0, "maxReplicas": 2, "idleTimeout": "3s"},
        engine={"env": [{"name": "SIMULATED_STARTUP_SECONDS", "value": "5"}]},
        gateway={"queue": {"maxWait": "1s"}},
    )

    def wait_until_asleep():
        llm.wait_for("Ready", "Asleep", 120)
        wait_until("the GPU to be free", lambda: not llm.children("pods"))

    wait_until_asleep()
    with cluster.service_url(namespace, llm.name) as url, chat_client(url) as client:
        wait_for_service(url)
        assert llm.name in [model.id for model in client.models.list()]
        assert llm.status()["desiredReplicas"] == 0

        assert "".join(stream_answer(client, llm.name, "Hello", tokens=5))
        llm.kubectl("delete", "pods", "-l", "app.kubernetes.io/component=operator")
        wait_until_asleep()
        assert "".join(stream_answer(client, llm.name, "Hello again", tokens=5))
    wakes = [event for event in llm.events() if event["reason"] == "ScaledUp"]
    assert len(wakes) == 2
    measured = llm.status()["measured"]
    assert measured["startUpSeconds"] >= 5
    assert measured["kvCacheTokens"] >= 8192


def test_scale_down_spares_the_busy_replica_and_an_eviction_lets_its_stream_finish(
    cluster, namespace, deploy
):
    llm = deploy(model=MODEL, gateway={"replicas": 1})
    llm.wait_for("Ready", "Serving", 120)
    (first,) = llm.pod_names()
    llm.edit(replicas=2)
    llm.wait_for_status(120, readyReplicas=2)
    (newest,) = llm.pod_names() - {first}

    is_busy = llm.running_requests

    with cluster.service_url(namespace, llm.name) as url, chat_client(url) as client:
        wait_for_service(url)
        # Left alone, a ReplicaSet removes its newest pod. So that one must be the busy one.
        streams = [stream_answer(client, llm.name, f"Story {n}", tokens=1200) for n in range(2)]
        next(streams[0])
        if wait_until("a busy pod", lambda: [p for p in (first, newest) if is_busy(p)]) == [first]:
            next(streams[1])
            streams.pop(0).close()
        wait_until("only the newest to be busy", lambda: is_busy(newest) and not is_busy(first))

        llm.edit(replicas=1)
        llm.wait_for_status(replicas=1)
        assert llm.pod_names() == {newest}

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": newest}}
        path = f"/api/v1/namespaces/{namespace}/pods/{newest}/eviction"

        def evicts():
            create = ("create", "--raw", path, "--filename=-")
            return cluster.kubectl(*create, stdin=json.dumps(eviction), check=False)

        wait_until("the disruption budget to allow it", evicts)
        assert "".join(stream_answer(client, llm.name, "Meanwhile", tokens=5))
        assert "".join(streams[0])
        assert newest not in llm.pod_names()
