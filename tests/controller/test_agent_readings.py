"""What the decision makes of the agents' reports."""

from datetime import timedelta

import pytest

from agent.rig import OTHER_UID, UID, seen_gpu, seen_report, unlabelled_node
from controller.world import START, World, exited
from samples import gpu_node
from ullage.api.diagnosis import Diagnosis, Figures, MemoryByStage
from ullage.api.gpu_report import Gpu, GpuHistory, GpuInterval, GpuReport
from ullage.api.units import GIB
from ullage.controller.decide.observed import AgentReadings

ENGINE = (19.5, UID)
SHARED = {"gpu": {"memory": "40Gi"}}


def serving(card="L4", **changes):
    world = World(**changes).reconcile(nodes=[gpu_node(card)])
    return world.reconcile(pods=[world.engine("a", ready_at=0, metadata={"uid": UID})])


def reserve(world, report, seconds=10):
    reports = {} if report is None else {"l4": report}
    world.reconcile(seconds, agents=AgentReadings(reports))
    return world.status.condition("ReserveHeld")


def test_without_the_agent_there_is_no_condition():
    assert serving().status.condition("ReserveHeld") is None


@pytest.mark.parametrize(
    ("gpu", "status", "reason", "words"),
    [
        (seen_gpu(ENGINE, (0.01, "host")), "True", "Held", "2.53 GiB free; the reserve is 2.20"),
        (seen_gpu(ENGINE, (0.25, "host")), "True", "OtherTenants", "host process python (256 MiB)"),
        (seen_gpu(ENGINE, (2, OTHER_UID)), "False", "TakenByOthers", f"{OTHER_UID} (2.00 GiB)"),
        (seen_gpu((21.5, UID), (0.1, "host")), "False", "TakenByEngine", "holds 21.50 GiB"),
        (seen_gpu(ENGINE, (2, "unknown")), "False", "TakenByUnknown", "who holds 2.00 GiB"),
        (seen_gpu(ENGINE, total_mib=21000), "False", "SmallerGpu", "counted on 22.03 GiB"),
        (seen_gpu((19.5, "unknown")), "True", "Held", "2.54 GiB free"),
        (seen_gpu(), "Unknown", "NoReading", "does not see pod a"),
        (Gpu(index=0, state="Lost"), "Unknown", "NoReading", "state Lost"),
    ],
)
def test_the_condition_says_whether_the_reserve_holds_and_who_took_it(gpu, status, reason, words):
    world = serving()
    condition = reserve(world, seen_report(gpu))
    assert (condition.status, condition.reason) == (status, reason)
    assert words in condition.message
    assert world.reason("Ready") == "Serving"


@pytest.mark.parametrize(
    ("own_gib", "others_gib", "reason"),
    [(35, 39, "Held"), (35, 43, "TakenByOthers"), (39.5, 0, "TakenByEngine")],
)
def test_on_a_share_of_a_gpu_each_is_held_to_its_share(own_gib, others_gib, reason):
    gpu = seen_gpu((own_gib, UID), (others_gib, OTHER_UID), total_mib=81559)
    assert reserve(serving("H100", **SHARED), seen_report(gpu)).reason == reason


def test_a_full_gpu_beside_the_engines_is_none_of_its_concern():
    report = seen_report(seen_gpu((22, OTHER_UID)), seen_gpu(ENGINE, index=1))
    assert reserve(serving(), report).reason == "Held"


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ("no agent runs there", "no agent"),
        (GpuReport(state="Hung", message="Look."), "Hung. Look."),
    ],
)
def test_no_reading_is_unknown_and_says_why(report, words):
    condition = reserve(serving(), report)
    assert (condition.status, words in condition.message) == ("Unknown", True)


def test_neither_small_moves_nor_a_restart_of_the_operator_rewrite_the_condition():
    world = serving()
    first = reserve(world, seen_report(seen_gpu(ENGINE, (1.4, OTHER_UID))))
    for seconds, gib in enumerate((1.6, 1.0, 1.5), start=100):
        assert reserve(world, seen_report(seen_gpu(ENGINE, (gib, OTHER_UID))), seconds) == first
    assert reserve(world, None, 200) == first
    assert "2.40 GiB" in reserve(world, seen_report(seen_gpu(ENGINE, (2.4, OTHER_UID)))).message


def test_a_lost_reserve_stays_lost_for_a_minute_and_until_most_of_it_is_back():
    world = serving()
    gib_by_second = {10: 20.15, 20: 21.0, 30: 19.5, 90: 20.15, 100: 19.5}
    statuses = [
        reserve(world, seen_report(seen_gpu((gib, UID))), seconds).status
        for seconds, gib in gib_by_second.items()
    ]
    assert statuses == ["True", "False", "False", "False", "True"]


def sized(*names, gpu=None):
    return dict.fromkeys(names, seen_report(gpu or seen_gpu()))


def test_a_running_model_is_never_replanned_by_what_agents_say():
    world = World().reconcile(nodes=[unlabelled_node("a")], sizes=sized("a"))
    template = world.template
    assert world.reconcile(sizes=sized("a", gpu=seen_gpu(reserved_mib=200))).template == template
    assert world.reason("PlanCurrent") == "NewerPlan"
    assert world.reconcile(sizes={}).template == template
    world.reconcile(nodes=[unlabelled_node("a"), unlabelled_node("b")], sizes=sized("a", "b"))
    assert world.template == template
    assert "onto node b" in world.status.condition("PlanCurrent").message


def test_a_stated_size_is_a_share_of_the_measured_device():
    sizes = sized("a", gpu=seen_gpu(name="NVIDIA X900", total_mib=81920 + 470))
    world = World(**SHARED).reconcile(nodes=[unlabelled_node("a")], sizes=sizes)
    gpu = world.status.plan.gpu
    assert (gpu.memory_bytes, gpu.device_memory_bytes) == (40 * GIB, 80 * GIB)


def test_an_edit_while_no_agent_answers_does_not_move_the_model():
    world = World().reconcile(nodes=[unlabelled_node("a"), gpu_node("H100")], sizes=sized("a"))
    world.reconcile(sizes={}).declare(context={"maxTokens": 4096})
    plan = world.status.plan
    assert (plan.gpu.product, plan.max_model_len) == ("NVIDIA-L4", 4096)


def crash(spells, phase="runtime", logged_bytes=7, **told):
    """The container ran from second 100 to 200. A spell is a first and last second, and a GPU."""
    world = serving()
    pod = world.engine("a", metadata={"uid": UID}, lastState=exited(started=100, finished=200))
    times = [[START + timedelta(seconds=second) for second in spell[:2]] for spell in spells]
    history = GpuHistory(
        spells=[
            GpuInterval(since=since, until=until, gpu=spell[2])
            for (since, until), spell in zip(times, spells, strict=True)
        ]
    )
    by_log = MemoryByStage(at_failure_bytes=logged_bytes)
    diagnosis = Diagnosis(phase=phase, cause="Full.", memory_by_stage=by_log, **told)
    agents = AgentReadings(histories={"l4": history})
    world.reconcile(230, pods=[pod], diagnoses={"a": diagnosis}, agents=agents)
    return world.status.last_failure


def test_a_failure_has_the_fullest_gpu_just_before_and_nothing_from_before_or_after():
    failure = crash(
        [
            (0, 90, seen_gpu((22, UID))),
            (110, 150, seen_gpu((21.5, UID))),
            (152, 194, seen_gpu((21, UID))),
            (152, 194, seen_gpu((20, UID), index=1)),
            (152, 230, seen_gpu((22, OTHER_UID), index=2)),
            (196, 196, seen_gpu((1, UID))),
            (205, 230, seen_gpu((22, UID))),
        ]
    )
    assert (failure.gpu_used_bytes, failure.other_process) == (21 * GIB, False)


@pytest.mark.parametrize(
    ("beside", "phase", "told", "expected"),
    [
        ((2, OTHER_UID), "runtime", None, True),
        ((2, "host"), "weights", None, True),
        ((0.3, OTHER_UID), "runtime", None, None),
        ((2, "unknown"), "runtime", None, None),
        ((2, OTHER_UID), "runtime", False, False),
        ((2, OTHER_UID), "not_memory", None, None),
    ],
)
def test_another_process_is_blamed_only_on_evidence(beside, phase, told, expected):
    spells = [(110, 198, seen_gpu(ENGINE, beside))]
    failure = crash(
        spells, phase, other_process=told, figures=Figures(total_bytes=GIB), levers=["maxNumSeqs"]
    )
    assert failure.other_process is expected
    assert len(failure.evidence) == len(failure.remedies) == bool(expected)
    assert (failure.levers[0] == "gpuMemoryUtilization") == (bool(expected) and phase == "runtime")


def test_beside_a_crash_of_unknown_cause_a_tenant_is_named_and_not_blamed():
    failure = crash([(110, 198, seen_gpu(ENGINE, (2, OTHER_UID)))], "unknown")
    assert (failure.other_process, failure.remedies) == (None, [])
    assert OTHER_UID in failure.evidence[0]


def test_an_engine_that_no_sample_caught_is_placed_only_on_a_node_with_one_gpu():
    taken = (0, 230, seen_gpu((8, OTHER_UID)))
    alone = crash([taken], "preflight")
    among_two = crash([taken, (0, 230, seen_gpu(index=1))], "preflight")
    assert (alone.gpu_used_bytes, alone.other_process) == (8 * GIB, True)
    assert (among_two.gpu_used_bytes, among_two.other_process) == (7, None)


def test_where_cgroups_name_no_pod_the_engine_is_not_blamed_as_a_stranger():
    failure = crash(
        [(0, 108, seen_gpu()), (110, 198, seen_gpu((21, "host"))), (200, 230, seen_gpu())]
    )
    assert (failure.gpu_used_bytes, failure.other_process) == (21 * GIB, None)


@pytest.mark.parametrize("sampled", [seen_gpu(), seen_gpu((3, UID))], ids=["idle", "loading"])
def test_a_sample_that_missed_the_peak_does_not_replace_the_logs_figure(sampled):
    assert crash([(110, 198, sampled)], "weights", 22 * GIB).gpu_used_bytes == 22 * GIB


def test_an_idle_gpu_says_nothing_of_an_engine_that_no_sample_caught():
    assert crash([(0, 230, seen_gpu())], "weights", None).gpu_used_bytes is None
