"""Nothing but a change of its inputs restarts a model."""

import json

from integration.harness import engine_container
from samples import spec_with
from scenario.llm import llm_manifest
from testbed.errors import TestbedError
from testbed.waiting import wait_until
from ullage.api.crd import build_crd


def versions(llm):
    objects = [llm.get(), *llm.children("deployments,services,poddisruptionbudgets")]
    return [item["metadata"]["resourceVersion"] for item in objects]


def test_a_better_node_is_offered_and_taken_only_on_request(space):
    llm = space.serving("H100")
    template = llm.deployment()["spec"]["template"]
    space.add_node("L4")
    assert "NVIDIA-L4" in llm.wait_for("PlanCurrent", "NewerPlan")["message"]
    assert llm.deployment()["spec"]["template"] == template

    llm.kubectl("annotate", "llm", "chat", "ullage.dev/replan=1")
    llm.wait_for("PlanCurrent", "Current")
    assert llm.status()["plan"]["gpu"]["product"] == "NVIDIA-L4"


def test_a_pool_that_scales_to_zero_keeps_its_plan(space):
    node = space.add_node()
    llm = space.deploy()
    (pod,) = space.new_pods(llm)
    space.kubectl("delete", "node", node)
    space.leave_unscheduled(pod)
    assert "pinned to NVIDIA-L4" in llm.wait_for("Scheduled", "NoGpuNodes")["message"]
    llm.wait_for("Planned", "Fits")
    assert llm.deployment()["metadata"]["generation"] == 1


def test_a_crd_that_was_not_upgraded_with_the_operator_is_named(space):
    crd = build_crd()
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    del fields["properties"]["url"]
    space.add_node()
    probe = llm_manifest("probe", spec_with()) | {"status": {"url": "x"}}

    def is_in_effect():
        try:
            space.plane.create(probe, dry_run=True)
        except TestbedError as error:
            return "unknown field" in str(error)

    try:
        space.plane.apply(crd)
        wait_until("the older CRD", is_in_effect)
        llm = space.deploy()
        assert "kubectl apply" in llm.wait_for("Ready", "OutdatedCrd")["message"]
    finally:
        space.plane.apply(build_crd())
    llm.wait_for("Ready", "Starting")


def test_a_restart_of_the_operator_writes_nothing(space, operator):
    llm = space.serving("H100")
    space.add_node("L4")
    llm.wait_for("PlanCurrent", "NewerPlan")
    wait_until("a settled Deployment", lambda: llm.deployment()["status"]["availableReplicas"])
    before = versions(llm)
    operator.stop()
    operator.start()
    # Deployments are reconciled in the order they are found, so this one comes after chat.
    space.deploy("later").wait_for("Ready", "Starting")
    assert versions(llm) == before


def test_a_restore_without_status_changes_nothing(space, operator):
    space.add_node("H100")
    llm = space.deploy(model={})
    facts = {"source": "hub", "revision": "abc123", "weightsBytes": 16_381_470_720}
    stated = space.deploy("stated")
    stated.wait_for("Planned", "Fits")
    space.finish_facts_job(llm, {"facts": facts | {"shape": stated.status()["model"]["shape"]}})
    llm.wait_for("Ready", "Starting")
    wait_until("the Job to go", lambda: not llm.children("jobs", "facts"))
    saved, template = llm.get(), llm.deployment()["spec"]["template"]

    operator.stop()
    space.add_node("L4")
    space.kubectl("delete", "llm", "chat", "--cascade=orphan")
    backup = {key: saved[key] for key in ("apiVersion", "kind", "spec")}
    space.kubectl("create", "-f", "-", stdin=json.dumps(backup | {"metadata": {"name": "chat"}}))
    operator.start()

    llm.wait_for("Ready", "Starting")
    deployment = llm.deployment()
    assert deployment["spec"]["template"] == template
    assert "--revision=abc123" in engine_container(deployment)["args"]
    assert deployment["metadata"]["ownerReferences"][0]["uid"] == llm.get()["metadata"]["uid"]
    assert llm.status()["plan"] == saved["status"]["plan"]
    assert llm.children("jobs", "facts") == []
