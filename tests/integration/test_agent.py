"""The chart's agent on the real API server, and the real agent feeding the real operator."""

import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent.rig import OTHER_UID, Machine
from gpu_suite.nvml_stand_in import Device
from integration.harness import CHART, OperatorProcess, chart_objects, may, now
from samples import gpu_node
from testbed.errors import TestbedError
from testbed.waiting import wait_until
from ullage.api.units import GIB, MIB

MIG_RIGHTS = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"], "add": ["SYS_ADMIN"]},
}


def rendered(*values):
    return {each["kind"]: each for each in chart_objects(*(f"--set=agent.{v}" for v in values))}


def test_the_agent_is_off_by_default():
    objects = rendered()
    assert not {"DaemonSet", "Namespace"} & objects.keys()
    assert "--agent-namespace" not in json.dumps(objects)


@pytest.mark.parametrize(
    ("values", "rights", "variable"),
    [
        (["mig=true"], MIG_RIGHTS, "MIG_MONITOR"),
        (["privileged=true", "driverPath=/opt/nvidia"], {"privileged": True}, "LD_LIBRARY_PATH"),
    ],
)
def test_further_rights_come_only_with_their_values(plane, values, rights, variable):
    more = ["enabled=true", "runtimeClassName=nvidia", "namespace=kube-public"]
    daemon_set = rendered(*more, *values)["DaemonSet"]
    if "privileged" not in rights:  # This API server admits no privileged container.
        plane.create(daemon_set, dry_run=True)
    pod = daemon_set["spec"]["template"]["spec"]
    assert pod["containers"][0]["securityContext"] == {"readOnlyRootFilesystem": True, **rights}
    assert variable in json.dumps(pod["containers"][0]["env"])
    assert (pod["runtimeClassName"], "volumes" in pod) == ("nvidia", "privileged" in rights)


@pytest.mark.parametrize(
    ("value", "words"),
    [("namespace=default", "its own"), ("driverPath=/x", "privileged"), ("port=80", "schema")],
)
def test_values_that_cannot_work_are_refused(value, words):
    with pytest.raises(TestbedError, match=words):
        rendered("enabled=true", value)


@pytest.fixture
def machine(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the agent runs on Linux")
    made = Machine(tmp_path)
    made.driver.install()
    made.driver.show(Device())
    made.start()
    yield made
    made.stop()


class ContainerLog(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"Capturing CUDA graphs: 40%\nRuntimeError: CUDA error: out of memory\n")


@pytest.fixture
def kubelet_status(plane):
    """A node's address, at which every container has a log that names no other process."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.credentials.certificate, plane.credentials.key)
    with HTTPServer(("127.0.0.1", 0), ContainerLog) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        }
        server.shutdown()


@pytest.fixture
def own_operator(plane, bare_space, no_operator, machine, tmp_path):
    """For one namespace, so that only the agent's Role lets it see the agent's pods."""
    name = bare_space.name
    values = [f"watchNamespace={name}", "agent.enabled=true", f"agent.port={machine.port}"]
    plane.helm("install", "ullage", CHART, "-n", name, "--skip-crds", "--set", ",".join(values))
    template = plane.get("deployment", "ullage", name)["spec"]["template"]
    flags = [flag for flag in template["spec"]["containers"][0]["args"][1:] if "admin" not in flag]
    process = OperatorProcess(plane.kubeconfig_for(name, "ullage"), tmp_path, *flags)
    process.start()
    yield process
    process.stop()
    print(process.log())
    assert "Traceback" not in process.log()


def start_agent_pod(plane, namespace, node):
    """As the DaemonSet's controller and the kubelet would, past the namespace's Pod Security."""
    template = plane.get("daemonset", "ullage-agent", namespace)["spec"]["template"]
    metadata = template["metadata"] | {"name": "agent", "namespace": namespace}
    spec = template["spec"] | {"nodeName": node}
    plane.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    status = {"status": {"phase": "Running", "podIP": "127.0.0.1"}}
    plane.patch("pod", "agent", status, namespace, "status")
    return spec


@pytest.mark.usefixtures("own_operator")
def test_the_agent_sizes_a_node_names_who_took_the_reserve_and_recalls_a_crash(
    plane, bare_space, machine, kubelet_status
):
    space, agents = bare_space, f"{bare_space.name}-agent"
    node = gpu_node(name="bare-metal")
    node["metadata"]["labels"] = {"test": space.name, "kubernetes.io/hostname": "metal"}
    node["status"] |= kubelet_status
    plane.apply(node)
    llm = space.deploy()
    assert "agent" in llm.wait_for("Planned", "NoGpuNodes")["message"]

    spec = start_agent_pod(plane, agents, "bare-metal")
    assert (spec["hostPID"], spec["automountServiceAccountToken"]) == (True, False)
    assert "nvidia.com" not in json.dumps(spec["containers"][0]["resources"])
    assert not may(plane, "patch", "pods", f"{space.name}:ullage", agents)
    (pod,) = space.new_pods(llm)
    llm.wait_for("Planned", "Fits")
    gpu = llm.status()["plan"]["gpu"]
    assert (gpu["product"], gpu["memoryBytes"]) == ("NVIDIA-L4", (23034 - 470) * MIB)
    (affinity,) = pod["spec"]["affinity"]["nodeAffinity"].values()
    by_name = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["metal"]}
    assert affinity == {"nodeSelectorTerms": [{"matchExpressions": [by_name]}]}

    started = now()
    machine.add_process(10, "vllm", pod["metadata"]["uid"])
    machine.add_process(20, "trainer", OTHER_UID)
    machine.driver.show(Device(compute={10: 19 * GIB, 20: 3 * GIB}))
    space.run(pod, "bare-metal")
    message = llm.wait_for("ReserveHeld", "TakenByOthers")["message"]
    assert f"{OTHER_UID} (3.00 GiB)" in message

    machine.driver.show(Device())
    machine.wait_for("an empty GPU", lambda report: not report["gpus"][0]["processes"])
    ended = {"exitCode": 1, "startedAt": started, "finishedAt": now()}
    space.set_container(pod, {"terminated": ended})
    failure = wait_until("the failure", lambda: llm.status()["lastFailure"])
    assert (failure["gpuUsedBytes"], failure["otherProcess"]) == (22 * GIB, True)
