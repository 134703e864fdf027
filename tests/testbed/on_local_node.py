"""The local node's promises, on real pods. Needs root, so it runs only when named to pytest."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from testbed.backends.local import LocalCluster
from testbed.node.folder import NodeFolder
from testbed.node.isolation import module_environment
from testbed.node.lifecycle import running_node
from testbed.relay_pod import restricted_pod, url_through_relay_pod
from testbed.waiting import wait_until

pytestmark = pytest.mark.integration

REPOSITORY = Path(__file__).resolve().parents[2]
NAMESPACE = "checks"

SERVER = """
import http.server, signal, socket, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(socket.gethostname().encode())
        if self.path.startswith("/hold"):
            self.rfile.read(1)
            print("client left", self.path)

signal.signal(signal.SIGTERM, lambda *_: sys.exit("got SIGTERM"))
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def cluster():
    with running_node(keep=False) as node:
        cluster = LocalCluster(node, disposable=True)
        cluster.kubectl("create", "namespace", NAMESPACE)
        cluster.kubectl("label", "ns", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        cluster.kubectl("config", "set-context", "--current", f"--namespace={NAMESPACE}")
        yield cluster


@pytest.fixture(scope="module")
def image(cluster):
    return cluster.provide_image("ullage", REPOSITORY)


@pytest.fixture(scope="module")
def web(cluster, image):
    probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    for name in ("web-a", "web-b"):
        pod = python_pod(name, image, SERVER, readinessProbe=probe)
        pod["metadata"]["labels"] = {"app": "web"}
        cluster.apply(pod)
    cluster.kubectl("create", "service", "clusterip", "web", "--tcp=80:8000")
    cluster.kubectl("wait", "pod", "-l", "app=web", "--for=condition=Ready", "--timeout=90s")


def python_pod(name, image, code, **container):
    container = {"image": image, "command": ["python3", "-c", code], **container}
    pod = restricted_pod(NAMESPACE, name, container)
    pod["spec"]["restartPolicy"] = "Never"
    return pod


def ending_of(cluster, *selector):
    def terminated():
        found = json.loads(cluster.kubectl("get", "pods", *selector, "--output=json"))
        return found.get("items", [found])[0]["status"]["containerStatuses"][0]["state"][
            "terminated"
        ]

    return wait_until(f"{selector} to end", terminated, 90)


def output_of(cluster, pod):
    cluster.apply(pod)
    name = pod["metadata"]["name"]
    assert ending_of(cluster, name)["exitCode"] == 0, cluster.diagnostics(NAMESPACE)
    return cluster.kubectl("logs", name).strip()


def test_the_operator_image_is_compiled_and_holds_nothing_of_the_host(cluster, image):
    code = """
import importlib.util, os, shutil, kopf, ullage
compiled = all(os.path.exists(module.__cached__) for module in (kopf, ullage))
leaks = [path for path in ("/etc/pip.conf", "/etc/pip-ca.crt", "/source") if os.path.exists(path)]
print(compiled, leaks, shutil.which("ullage"), importlib.util.find_spec("hatchling"))
"""
    printed = output_of(cluster, python_pod("image", image, code))
    assert printed == "True [] /opt/ullage/bin/ullage None"


def test_the_simulated_engine_image_runs(cluster):
    engine = cluster.provide_image("simulated-engine", REPOSITORY / "images/simulated-engine")
    pod = restricted_pod(NAMESPACE, "engine", {"image": engine, "args": ["--help"]})
    pod["spec"]["restartPolicy"] = "Never"
    assert "--max-model-len" in output_of(cluster, pod)


def test_the_namespace_refuses_a_pod_that_is_not_restricted(cluster, image):
    assert "violates PodSecurity" in cluster.kubectl("run", "a", f"--image={image}", check=False)


def test_a_pod_reaches_services_by_name_and_the_api_by_token(cluster, image, web):
    code = """
import kubernetes, urllib.request
kubernetes.config.load_incluster_config()
print(urllib.request.urlopen("http://web").read().decode()[:3])
print(kubernetes.client.AuthenticationV1Api().create_self_subject_review({}).status.user_info.username)
"""
    printed = output_of(cluster, python_pod("client", image, code))
    assert printed.split() == ["web", f"system:serviceaccount:{NAMESPACE}:default"]


def test_exec_works_from_the_host(cluster, web):
    assert cluster.kubectl("exec", "web-a", "--", "id", "-u") == "2000\n"


def test_a_job_returns_its_termination_message(cluster, image):
    pod = python_pod("facts", image, "open('/dev/termination-log', 'w').write('layers=32')")
    spec = {"template": {"spec": pod["spec"]}}
    cluster.apply({**pod, "apiVersion": "batch/v1", "kind": "Job", "spec": spec})
    assert ending_of(cluster, "-l", "job-name=facts")["message"] == "layers=32"


def test_a_memory_limit_holds(cluster, image):
    limits = {"limits": {"memory": "64Mi"}}
    cluster.apply(python_pod("greedy", image, "b'x' * 2**28", resources=limits))
    assert ending_of(cluster, "greedy")["exitCode"] == 128 + signal.SIGKILL


def test_a_deleted_pod_serves_through_its_pause_and_then_gets_sigterm(cluster, image):
    pod = python_pod(
        "leaving",
        image,
        SERVER,
        lifecycle={"preStop": {"sleep": {"seconds": 5}}},
        readinessProbe={"tcpSocket": {"port": 8000}, "periodSeconds": 1},
        terminationMessagePolicy="FallbackToLogsOnError",
    )
    pod["metadata"]["finalizers"] = ["ullage.dev/keep-status"]
    pod["spec"]["terminationGracePeriodSeconds"] = 30
    cluster.apply(pod)
    cluster.kubectl("wait", "pod/leaving", "--for=condition=Ready")
    cluster.kubectl("delete", "pod/leaving", "--wait=false")
    assert cluster.kubectl("exec", "leaving", "--", "sh", "-c", "sleep 1; echo alive") == "alive\n"
    assert "got SIGTERM" in ending_of(cluster, "leaving")["message"]


def test_a_gpu_pod_waits_for_a_gpu_and_then_runs(cluster, image):
    pod = python_pod("gpu", image, "print('ran')", resources={"limits": {"nvidia.com/gpu": 2}})
    with cluster.fake_gpu_node(count=1) as node:
        cluster.apply(pod)
        wait_until(
            "the scheduler's refusal",
            lambda: "Insufficient nvidia.com/gpu" in json.dumps(cluster.get("pod", "gpu")),
        )
        with cluster.fake_gpu_node(count=2):
            assert output_of(cluster, pod) == "ran"
    assert "nvidia.com/gpu" not in cluster.get("node", node)["status"]["allocatable"]


def test_a_shared_folder_is_readable_below_a_private_one(cluster, image, tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "model").mkdir(mode=0o755)
    (tmp_path / "model/config.json").write_text("{}")
    cluster.shared_folder(NAMESPACE, "model", tmp_path / "model")
    mounts = [{"name": "model", "mountPath": "/model"}]
    pod = python_pod("read", image, "print(open('/model/config.json').read())", volumeMounts=mounts)
    pod["spec"]["volumes"] = [{"name": "model", "persistentVolumeClaim": {"claimName": "model"}}]
    assert output_of(cluster, pod) == "{}"


@pytest.mark.parametrize("route", ["direct", "relay-pod"])
def test_a_service_url_balances_streams_and_passes_on_disconnects(cluster, image, web, route):
    address = cluster.get("service", "web")["spec"]["clusterIP"]
    with (
        cluster.service_url(NAMESPACE, "web")
        if route == "direct"
        else url_through_relay_pod(cluster, NAMESPACE, address, 80, image)
    ) as url:
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as held:
            held.sendall(f"GET /hold-{route} HTTP/1.0\r\n\r\n".encode())
            received = b""
            while b"web-" not in received:
                received += held.recv(1024) or pytest.fail("the stream closed early")
        wait_until(
            "the server to see its client leave",
            lambda: f"left /hold-{route}" in cluster.kubectl("logs", "-l", "app=web", "--tail=-1"),
        )
        for pod in (b"web-a", b"web-b"):
            assert pod in (urllib.request.urlopen(url).read() for _ in range(40))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_host_is_clean_after_the_starter_is_ended(ending):
    code = """
import time
from testbed.node.lifecycle import running_node
with running_node(keep=False) as node:
    print(node.path, flush=True)
    time.sleep(600)
"""
    mounts = Path("/proc/mounts").read_text()
    env = {**os.environ, **module_environment()}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=env) as starter:
        try:
            node = NodeFolder(Path(starter.stdout.readline().decode().strip()))
            cgroups = [Path(path) for path in json.loads(node.cgroup_record.read_text()).values()]
            assert any(cgroup.exists() for cgroup in cgroups)
        finally:
            starter.send_signal(ending)
    wait_until("the node to end", lambda: not node.is_running())
    assert not any(cgroup.exists() for cgroup in cgroups)  # nor, then, any process in them
    assert Path("/proc/mounts").read_text() == mounts
