"""The demo's story, with real vLLM in the pods."""

import os

import pytest

from demo.narrator import Narrator
from demo.story import serve_and_scale
from scenario.install import REPOSITORY, installed_chart, restricted_namespace
from scenario.load import Workload, steady_load
from testbed.cluster import open_cluster


@pytest.mark.skipif(
    bool(os.environ.get("ULLAGE_VLLM_EXECUTABLE")) and not os.environ.get("ULLAGE_VLLM_IMAGE"),
    reason="pods cannot run ULLAGE_VLLM_EXECUTABLE; on kind, set ULLAGE_VLLM_IMAGE too",
)
@pytest.mark.timeout(2400)
def test_real_vllm_gets_the_planned_cache_is_scaled_on_its_load_and_loses_no_stream(vllm_for_pods):
    with (
        open_cluster(use_kubeconfig=False) as cluster,
        restricted_namespace(cluster, "conformance") as namespace,
        installed_chart(cluster, namespace, cluster.provide_image("ullage", REPOSITORY)),
        cluster.fake_gpu_node(),
    ):
        try:
            llm = serve_and_scale(cluster, namespace, vllm_for_pods(cluster, namespace), Narrator())
        except BaseException:
            print(cluster.diagnostics(namespace))
            raise
        rises = [event["message"] for event in llm.events() if event["reason"] == "ScaledUp"]
        assert len(rises) == 1, rises
        assert rises[0].startswith("Scaled from 1 to 2 replicas: ")

        status = llm.status()
        assert status["plan"]["kvCacheTokens"] == status["measured"]["kvCacheTokens"]

        with cluster.service_url(namespace, llm.name) as url:
            # With the queue's signal out of reach, the cache alone must add a replica. Long answers
            # keep it full; long prompts would wait in the gateway for a CPU's slow prefill.
            llm.edit(autoscaling={"targetQueueDepth": 100, "targetKVOccupancy": 0.4})
            with steady_load(url, llm.name, Workload(users=5, prompt_words=240, output_tokens=220)):
                decision = llm.wait_for_status(300, desiredReplicas=2)["scaling"]["lastDecision"]
        assert decision["signal"] == "KVOccupancy"
        assert decision["kvOccupancy"] > 0.4
