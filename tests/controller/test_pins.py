import json

from controller.world import World
from samples import QWEN_8B_CONFIG, gpu_node
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.decide.inventory import Inventory
from ullage.controller.decide.plan import drift, planning
from ullage.manifests import engine_pod
from ullage.vllm.versions import Engine, EngineVersion

REPLAN = {"ullage.dev/replan": "today"}


def image(world):
    return world.template["spec"]["containers"][0]["image"]


def test_a_newer_default_image_is_offered_and_taken_only_by_a_replan(monkeypatch):
    world = World().reconcile(nodes=[gpu_node("H100")])
    before = world.template
    newer = Engine("vllm/vllm-openai:v0.35.0", EngineVersion.parse("0.35.0"))
    for module in (planning, drift):
        monkeypatch.setattr(module, "choose_engine", lambda _: newer)

    assert (world.reconcile().template, world.reason("PlanCurrent")) == (before, "NewerImage")
    assert image(world.declare(context={"maxTokens": 4096})) != newer.image
    assert image(world.declare(annotations=REPLAN)) == newer.image
    assert world.reason("PlanCurrent") == "Current"


def test_a_release_that_renders_pods_differently_restarts_nothing_until_a_replan(monkeypatch):
    world = World().reconcile()
    before = world.template
    monkeypatch.setattr(engine_pod, "EXIT_SECONDS", 99)
    assert (world.declare(replicas=2).template, world.reason("PlanCurrent")) == (
        before,
        "NewerTemplate",
    )
    assert world.declare(annotations=REPLAN).template != before
    assert world.reason("PlanCurrent") == "Current"


def test_an_edit_moves_a_model_to_other_gpus_only_when_it_must():
    world = World().reconcile(nodes=[gpu_node("L40S")])
    world.reconcile(nodes=[gpu_node(card) for card in ("L4", "L40S", "H100")])
    world.declare(engine={"env": [{"name": "VLLM_LOGGING_LEVEL", "value": "DEBUG"}]})
    assert world.status.plan.gpu.product == "NVIDIA-L40S"
    assert "H100" in world.declare(capacity={"concurrentRequests": 30}).status.plan.gpu.product


def test_a_deleted_config_map_does_not_stop_repairs():
    world = World().reconcile()
    before = world.template
    assert world.reconcile(config_map=None, objects={}).template == before
    assert world.reason("ModelResolved") == "ConfigMapMissing"


def test_removing_the_replan_annotation_or_scaling_does_not_plan_again():
    world = World(annotations=REPLAN).reconcile(nodes=[gpu_node("H100")])
    before = world.template
    world.reconcile(nodes=[gpu_node("H100"), gpu_node("L4")])
    assert world.declare(replicas=3, rollout={"maxUnavailable": 2}).template == before
    assert world.reason("PlanCurrent") == "NewerPlan"


def test_what_is_newer_follows_the_candidates_though_the_nodes_stay_the_same():
    """A pinned pool without nodes is a candidate too, so the nodes do not tell them all."""
    world = World().reconcile(nodes=[gpu_node("H100")])
    spec, running, inventory = (
        world.observed.resource.spec,
        world.decision.groups[0].applied,
        Inventory(),
    )

    def reason(card):
        pools = Inventory([gpu_node(card)]).pools_for(spec).pools
        candidates = planning.CandidatePools(pools, pools)
        return drift.plan_drift(spec, running, False, candidates, inventory).reason

    assert [reason("L4"), reason("H100")] == ["NewerPlan", "Current"]


def test_the_plan_survives_the_loss_of_either_status_or_the_deployment():
    world = World().reconcile(nodes=[gpu_node("H100")])
    before = world.template
    assert world.reconcile(nodes=[gpu_node("L4")], objects={}).template == before
    assert world.reconcile(status=LLMDeploymentStatus()).template == before


def test_an_edit_is_planned_for_a_pool_that_has_no_node_just_now():
    world = World().reconcile().reconcile(nodes=[]).declare(context={"maxTokens": 4096})
    assert world.status.plan.max_model_len == 4096
    assert world.declare(gpu={"products": ["H1OO"]}).reason("Planned") == "NoGpuNodes"


def test_a_changed_config_is_a_changed_input():
    world = World().reconcile()
    before = world.status.plan.kv_bytes_per_token
    config = json.dumps(QWEN_8B_CONFIG | {"num_key_value_heads": 4})
    world.reconcile(config_map={"data": {"config.json": config}})
    assert world.status.plan.kv_bytes_per_token == before // 2
