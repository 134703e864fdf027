"""Bad input gets a condition, creates no engine pod, and mends by itself."""

import json

from integration.harness import engine_container
from samples import QWEN_8B_CONFIG
from testbed.waiting import wait_until
from ullage.models.catalog import catalog_facts

COMMIT = "c0ffee" * 6 + "c0de"


def report_from_hub(model_id, **changes):
    return {"facts": catalog_facts(model_id).to_json() | {"source": "hub"} | changes}


def test_13b_on_one_48_gb_card_is_refused_for_ten_users(space):
    space.add_node("L40S")
    llm = space.deploy(
        model={"id": "meta-llama/Llama-2-13b-hf", "dtype": "float16"},
        context={"maxTokens": 4096},
        capacity={"concurrentRequests": 10},
    )
    message = llm.wait_for("Ready", "DoesNotFit")["message"]
    plan = llm.status()["plan"]
    assert not plan["fits"]
    assert plan["budget"]["weightsBytes"] < plan["gpu"]["memoryBytes"]
    assert 0 < plan["seats"]["fullContext"] < 10
    sufficient = [lever for lever in plan["levers"] if lever["seats"] >= 10]
    assert sufficient
    assert all(lever["fits"] and lever["change"] in message for lever in sufficient)
    assert llm.children("deployments,services") == []


def test_a_deployment_waits_for_a_gpu_node_and_then_for_one_that_is_large_enough(space):
    llm = space.deploy(capacity={"concurrentRequests": 30})
    llm.wait_for("Ready", "NoGpuNodes")
    space.add_node("L4")
    llm.wait_for("Ready", "DoesNotFit")
    assert llm.children("deployments") == []
    space.add_node("H100")
    llm.wait_for("Planned", "Fits")
    assert "NVIDIA-H100-80GB-HBM3" in json.dumps(llm.deployment()["spec"]["template"])


def test_a_refused_edit_leaves_running_pods_alone_and_can_be_undone(space):
    llm = space.serving()
    before = llm.deployment()["spec"]["template"]
    for edit, reason, undo in (
        ({"context": {"maxTokens": 500_000}}, "ContextTooLong", {"context": {"maxTokens": 8192}}),
        ({"capacity": {"concurrentRequests": 500}}, "DoesNotFit", {"capacity": None}),
        (
            {"engine": {"extraArgs": ["--max-num-seqs=9"]}},
            "PlannedFlagInExtraArgs",
            {"engine": None},
        ),
    ):
        llm.edit(**edit)
        assert "still served by 1 replica" in llm.wait_for("Ready", reason)["message"]
        llm.wait_for("Available", "Serving")
        llm.edit(**undo)
        llm.wait_for("Ready", "Serving")
    after = llm.deployment()
    assert (after["spec"]["template"], after["metadata"]["generation"]) == (before, 1)


def test_a_refused_edit_leaves_the_gateway_the_name_key_and_limit_of_the_engines(space):
    def declared(name, tokens):
        key = {"secretKeyRef": {"name": name, "key": "key"}}
        return {
            "model": {"configMapRef": {"name": "config"}, "servedName": name},
            "context": {"maxInputTokens": tokens},
            "engine": {"env": [{"name": "VLLM_API_KEY", "valueFrom": key}]},
            "autoscaling": {"minReplicas": 0, "maxReplicas": 1},
            "gateway": {"apiKeySecretRef": {"name": "clients"}},
        }

    def gateway():
        return space.plane.get("deployment", "chat-gateway", space.name)["spec"]["template"]

    space.add_node()
    llm = space.deploy(**declared("old", 4000))
    llm.wait_for("Planned", "Fits")
    before = gateway()
    llm.edit(**declared("new", 100), capacity={"concurrentRequests": 500})
    llm.wait_for("Ready", "DoesNotFit")
    assert gateway() == before
    llm.edit(capacity=None)
    llm.wait_for("Planned", "Fits")
    assert {"--model-name=new", "--max-input-tokens=100"} <= set(
        gateway()["spec"]["containers"][0]["args"]
    )


def test_the_pods_of_the_earlier_spec_still_follow_the_replica_count(space):
    llm = space.serving(replicas=2)
    llm.edit(capacity={"concurrentRequests": 500}, replicas=1)
    llm.wait_for("Ready", "DoesNotFit")
    assert llm.deployment()["spec"]["replicas"] == 1


def test_an_unverified_plan_runs_and_says_so(space):
    space.add_node()
    llm = space.deploy(capacity={"concurrentRequests": 500}, engine={"allowUnverifiedPlan": True})
    llm.wait_for("Planned", "Unverified")
    assert space.new_pods(llm)


def test_a_missing_config_map_or_claim_is_picked_up_once_it_exists(space):
    space.add_node()
    llm = space.deploy(model={"configMapRef": {"name": "late"}, "cache": {"claimName": "cache"}})
    llm.wait_for("ModelResolved", "ConfigMapMissing")
    space.add("ConfigMap", "late", data={"config.json": json.dumps(QWEN_8B_CONFIG)})
    llm.wait_for("ModelResolved", "FromConfigMap")
    llm.wait_for("Ready", "ClaimNotFound")
    assert llm.children("deployments") == []
    space.add_claim("cache", "ReadWriteOnce")
    llm.wait_for("StorageReady", "Mountable")
    llm.edit(replicas=2)
    assert "ReadWriteMany" in llm.wait_for("StorageReady", "ReadWriteOnce")["message"]


def test_an_unknown_model_is_asked_for_again_and_its_revision_is_then_pinned(space):
    space.add_node()
    llm = space.deploy(model={"id": "acme/new-model"})
    llm.wait_for("Ready", "ReadingModel")
    space.finish_facts_job(llm, {"reason": "ModelNotFound", "message": "No such model."})
    llm.wait_for("Ready", "ModelNotFound")
    assert llm.children("deployments") == []

    space.finish_facts_job(llm, report_from_hub("Qwen/Qwen3-8B", revision=COMMIT))
    assert COMMIT in llm.wait_for("ModelResolved", "FromHub")["message"]
    assert f"--revision={COMMIT}" in engine_container(llm.deployment())["args"]
    assert wait_until("the Job to go", lambda: not llm.children("jobs", "facts"))


def test_a_gated_model_is_planned_from_the_catalog_and_waits_for_its_token(space):
    space.add_node()
    model_id = "meta-llama/Llama-3.1-8B-Instruct"
    llm = space.deploy(model={"id": model_id})
    space.finish_facts_job(llm, {"reason": "TokenMissing", "message": "It is gated."})
    llm.wait_for("Ready", "TokenMissing")
    assert llm.status()["plan"]["fits"]
    assert llm.children("deployments") == []

    llm.edit(model={"tokenSecretRef": {"name": "hub"}})
    pod = space.finish_facts_job(llm, report_from_hub(model_id, revision=COMMIT))
    token = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    assert token in pod["spec"]["containers"][0]["env"]
    assert token in engine_container(llm.deployment())["env"]
