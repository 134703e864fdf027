import pytest

from agent.rig import OTHER_UID, UID
from ullage.agent.owners import identify, pod_uid_in

SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
CONTAINER = "9f" * 32


@pytest.mark.parametrize(
    ("cgroups", "uid"),
    [
        (f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/crio-{CONTAINER}.scope", UID),
        (f"0::/kubepods/besteffort/pod{UID}/{CONTAINER}", UID),
        (f"12:rdma:/\n11:memory:/kubepods/pod{UID}/{CONTAINER}\n0::/", UID),
        (f"5:cpu,cpuacct:/kubepods.slice/{SLICE}/docker-{CONTAINER}.scope\n1:name=systemd:/", UID),
        (f"4:memory:/system.slice/containerd.service/{SLICE}:cri-containerd:{CONTAINER}", UID),
        (f"0::/../../{SLICE}/cri-containerd-{CONTAINER}.scope", UID),
        (f"0::/../../../burstable/pod{UID}/{CONTAINER}", UID),
        (f"0::/kubepods/pod{OTHER_UID}/{CONTAINER}/kubepods/pod{UID}/{CONTAINER}", UID),
        (f"0::/kubepods/burstable/pod{'ab' * 16}/{CONTAINER}", "ab" * 16),
        (f"0::/system.slice/docker-{CONTAINER}.scope", None),
        (f"0::/machine.slice/libpod-{CONTAINER}.scope", None),
        (f"0::/machine.slice/pod{CONTAINER}", None),
        ("0::/", None),
        ("", None),
    ],
)
def test_the_pod_is_found_under_each_cgroup_version_driver_and_namespace(cgroups, uid):
    assert pod_uid_in(cgroups) == uid


def test_a_process_cannot_steer_a_terminal_by_its_name(machine):
    machine.add_process(7, "x")
    (machine.proc / "7/comm").write_bytes(b"\x1b[2J\xff\nok\n")
    assert identify(machine.proc, 7, 1).name == "??2J??ok"
