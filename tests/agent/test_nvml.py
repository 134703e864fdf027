"""Through NVIDIA's real binding, which loads the stand-in as it would load the driver's library."""

import asyncio
import ctypes.util
import json
import sys

import pynvml
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from agent.rig import OTHER_UID, UID, Machine
from gpu_suite.nvml_stand_in import DIE, HANG, NOT_AVAILABLE, Device
from ullage.agent.metrics import ReportMetrics
from ullage.agent.sampler import GpuSampler
from ullage.api.units import GIB, MIB
from ullage.cli.app import app

# The stand-in needs a C compiler.
pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="the agent runs on Linux"),
]
UNSUPPORTED, FORBIDDEN = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION
LOST = pynvml.NVML_ERROR_GPU_IS_LOST


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    machine.driver.install()
    machine.add_process(10, "VLLM::EngineCor", UID)
    machine.add_process(11, "python3", UID)
    machine.add_process(20, "trainer", OTHER_UID)
    machine.add_process(30, "Xorg")
    return machine


def sample(machine, *cards, timeout_seconds=20, **options):
    async def once():
        sampler = GpuSampler(machine.proc, timeout_seconds)
        report = await sampler.sample()
        assert await sampler.aclose()
        return report

    machine.driver.show(*cards, **options)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in machine.driver.environment.items():
            patch.setenv(name, value)
        return asyncio.run(once())


@pytest.fixture(scope="module")
def mixed(installed):
    """One sample of a machine with a card in each condition."""
    part = {"name": "NVIDIA A30 MIG 1g.6gb", "total_bytes": 5952 * MIB, "reserved_bytes": 0}
    no_rates = {"utilization": UNSUPPORTED}
    return sample(
        installed,
        Device(
            compute={10: 9 * GIB, 11: GIB, 99: 2 * GIB},
            graphics={30: 64 * MIB, 11: GIB},
            mps={20: 3 * GIB},
            free_bytes=(23034 - 470) * MIB - 16 * GIB,
            utilization_percent=37,
        ),
        Device(errors={"handle": LOST}),
        Device(errors=dict.fromkeys(("memory", "compute", "utilization"), LOST)),
        Device(compute={10: NOT_AVAILABLE, 11: GIB, 30: NOT_AVAILABLE}, free_bytes=GIB),
        Device(free_bytes=GIB, errors={"compute": FORBIDDEN}),
        Device("NVIDIA GB10", compute={10: GIB}, errors={"memory": UNSUPPORTED}),
        Device(
            "NVIDIA A30",
            errors={"memory": FORBIDDEN, **no_rates},
            slices={
                0: Device(**part, compute={10: 4 * GIB}, errors=no_rates),
                3: Device(**part, errors=no_rates),
            },
        ),
    )


def test_memory_is_told_by_process_pod_host_and_nobody_known(mixed):
    gpu = mixed.gpus[0]
    assert (mixed.state, gpu.state, gpu.unknown, gpu.utilization_percent) == ("Ok", "Ok", {}, 37)
    assert gpu.memory.to_json() == {
        "totalBytes": 23034 * MIB,
        "reservedBytes": 470 * MIB,
        "usedBytes": 16 * GIB,
        "freeBytes": (23034 - 470) * MIB - 16 * GIB,
        "podBytes": {UID: 10 * GIB, OTHER_UID: 3 * GIB},
        "hostBytes": 64 * MIB,
        "unattributedBytes": 3 * GIB - 64 * MIB,
    }
    assert [(each.pid, each.name, each.owner) for each in gpu.processes] == [
        (10, "VLLM::EngineCor", "pod"),
        (20, "trainer", "pod"),
        (99, None, "unknown"),
        (11, "python3", "pod"),
        (30, "Xorg", "host"),
    ]


def test_a_lost_gpu_has_no_figures_and_hides_no_other(mixed):
    assert [(gpu.state, gpu.memory, gpu.processes) for gpu in mixed.gpus[1:3]] == [
        ("Lost", None, None)
    ] * 2


def test_what_the_driver_does_not_tell_is_absent_and_not_zero(mixed):
    unsized, unlisted, unified = mixed.gpus[3:6]
    assert (unsized.memory.pod_bytes, unsized.memory.host_bytes) == ({}, None)
    assert unsized.memory.unattributed_bytes == unsized.memory.used_bytes
    assert (unlisted.processes, unlisted.memory.pod_bytes) == (None, None)
    assert (unlisted.state, unlisted.unknown) == ("Ok", {"processes": "NoPermission"})
    assert (unified.state, unified.memory, unified.runs(UID)) == ("Unsupported", None, True)


def test_mig_slices_are_read_where_their_card_may_not_be(mixed):
    card, used, idle = mixed.gpus[6:]
    assert (card.partitioned, card.state, card in mixed.devices) == (True, "NoPermission", False)
    assert (used.label, used.memory.pod_bytes) == ("GPU 6 slice 0", {UID: 4 * GIB})
    assert (idle.label, idle.memory.free_bytes) == ("GPU 6 slice 3", 5952 * MIB)
    assert (used.utilization_percent, used.unknown) == (None, {"utilizationPercent": "Unsupported"})


def test_an_unknown_figure_has_no_series(mixed):
    devices = {
        family.name: {each.labels.get("gpu", "") + each.labels.get("slice", "") for each in series}
        for family in ReportMetrics(mixed).collect()
        if (series := family.samples)
    }
    assert devices["ullage_gpu_memory_free_bytes"] == {"0", "3", "4", "60", "63"}
    assert devices["ullage_gpu_memory_host_bytes"] == {"0", "60", "63"}
    assert devices["ullage_gpu_utilization_ratio"] == {"0", "3", "4", "5"}
    assert len(devices["ullage_gpu_info"]) == len(mixed.gpus)


def test_an_old_driver_is_read_through_the_older_structs(machine):
    machine.driver.install(old=True)
    machine.add_process(10, "vllm", UID)
    memory = sample(machine, Device(compute={10: GIB})).gpus[0].memory
    assert (memory.reserved_bytes, memory.used_bytes) == (None, GIB + 470 * MIB)
    assert (memory.pod_bytes, memory.unattributed_bytes) == ({UID: GIB}, 470 * MIB)


@pytest.mark.parametrize(
    ("code", "state", "words"),
    [
        (0, "NoGpu", "NVIDIA_VISIBLE_DEVICES"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "NoDriver", "kernel module"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "DriverMismatch", "upgrade"),
        (FORBIDDEN, "NoPermission", "agent.privileged"),
        (pynvml.NVML_ERROR_UNKNOWN, "Failed", "Unknown Error"),
        (DIE, "Failed", "died"),
    ],
)
def test_each_error_of_the_driver_is_a_state_with_its_fix(installed, code, state, words):
    report = sample(installed, init_code=code)
    assert (report.state, report.gpus) == (state, [])
    assert words in report.message


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has a driver")
def test_the_service_outlasts_a_late_driver_and_a_hung_call_and_remembers_a_dead_process(machine):
    machine.add_process(10, "vllm", UID)
    # The limit includes the start of the sampling process, which is slow on a busy machine.
    machine.start("--timeout-seconds=2")
    assert "libnvidia-ml.so.1" in machine.wait_for_state("NoDriver")["message"]

    machine.driver.show(Device(compute={10: 20 * GIB}))
    machine.driver.install()
    machine.wait_for_state("Ok")
    series = {
        (each.name, each.labels.get("pod_uid") or each.labels.get("state")): each.value
        for family in text_string_to_metric_families(machine.get("/metrics"))
        for each in family.samples
    }
    assert series["ullage_gpu_memory_pod_bytes", UID] == 20 * GIB
    assert (series["ullage_agent_state", "Ok"], series["ullage_agent_state", "Hung"]) == (1, 0)

    machine.driver.show(Device(errors={"memory": HANG}))
    assert machine.wait_for_state("Hung")["gpus"] == []
    assert machine.get("/healthz") == "Hung\n"

    machine.driver.show(Device())
    assert machine.wait_for_state("Ok")["gpus"][0]["processes"] == []
    spells = json.loads(machine.get("/history"))["spells"]
    assert spells[0]["gpu"]["memory"]["podBytes"] == {UID: 20 * GIB}
    assert spells[-1]["gpu"]["memory"]["usedBytes"] == 0

    taken = CliRunner().invoke(app, ["agent", f"--port={machine.port}"])
    assert (taken.exit_code, "change --host or --port" in taken.output) == (2, True)
    assert machine.stop() == 0
    assert "Traceback" not in machine.log()


def once(machine, *flags):
    command = ["agent", "--once", f"--proc={machine.proc}", *flags]
    return CliRunner().invoke(app, command, env=machine.driver.environment)


def test_once_prints_who_holds_what(installed):
    installed.driver.show(Device(compute={10: 19 * GIB, 30: GIB}, utilization_percent=80))
    result = once(installed)
    assert result.exit_code == 0
    assert result.output.splitlines()[2:] == [
        "GPU 0  NVIDIA L4  Ok",
        "  20.00 GiB used and 2.04 GiB free of 22.49 GiB",
        "  80% utilization",
        f"   19.00 GiB  pod {UID}, pid 10 VLLM::EngineCor",
        "    1.00 GiB  host process, pid 30 Xorg",
    ]


def test_once_still_prints_its_report_when_it_exits_with_1(installed):
    installed.driver.show(init_code=FORBIDDEN)
    result = once(installed, "-o", "json")
    assert (result.exit_code, json.loads(result.output)["state"]) == (1, "NoPermission")


@pytest.mark.parametrize("others", [[], [Device()]])
def test_once_exits_with_1_when_a_gpu_is_lost(installed, others):
    installed.driver.show(*others, Device(errors={"memory": LOST}))
    result = once(installed)
    assert (result.exit_code, "NVIDIA L4  Lost" in result.output) == (1, True)
