"""Probes and Services reach a pod by the cluster's first address family."""

import os
import socket
from contextlib import suppress
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from controller.world import World
from service_process import ServiceProcess
from testbed.processes import free_ports
from testbed.waiting import wait_until
from ullage.cli.app import app


def host_flags(ipv6):
    world = World()
    world.installation = replace(world.installation, ipv6=ipv6)
    world.reconcile()
    deployments = (world.observed.children.deployment(part) for part in ("engine", "gateway"))
    containers = (each["spec"]["template"]["spec"]["containers"][0] for each in deployments)
    return [flag for each in containers for flag in each["args"] if flag.startswith("--host=")]


def connects(address, port):
    with suppress(ConnectionError), socket.create_connection((address, port), timeout=5):
        return True
    return False


@pytest.mark.parametrize(
    ("api_server", "flags"),
    [("10.96.0.1", ["--host=0.0.0.0"] * 2), ("fd00:10:96::1", ["--host=::", "--host="])],
)
def test_engines_and_gateways_listen_in_the_family_of_the_api_server(
    api_server, flags, monkeypatch
):
    installations = []

    async def run_operator(installation, _):
        installations.append(installation)

    monkeypatch.setattr("ullage.controller.main.run_operator", run_operator)
    monkeypatch.setattr("ullage.cli.operator.start_logging", lambda _: None)
    CliRunner().invoke(app, ["operator", "--image=x"], env={"KUBERNETES_SERVICE_HOST": api_server})
    assert host_flags(installations[0].ipv6) == flags


@pytest.mark.parametrize("command", ["agent", "gateway"])
def test_an_empty_host_is_both_families(command, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    port, unused = free_ports(2)
    upstream = [f"--upstream=http://127.0.0.1:{unused}"] if command == "gateway" else []
    service = ServiceProcess(tmp_path / "log")
    service.launch([command, "--host=", f"--port={port}", *upstream], os.environ)
    try:
        wait_until(f"the {command}", lambda: "Listening" in service.log())
        assert (connects("::1", port), connects("127.0.0.1", port)) == (True, True)
    finally:
        service.stop()
