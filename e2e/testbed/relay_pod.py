"""Reaching a Service from outside any cluster.

`kubectl port-forward` to a Service picks one pod and stays with it, so it is pointed at a relay
in a pod instead, whose connections kube-proxy balances.
"""

import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed import relay
from testbed.client import Client, Manifest
from testbed.processes import Daemons
from testbed.tools import tool
from testbed.waiting import wait_until

RELAY_PORT = 8080


def restricted_pod(namespace: str, name: str, container: Manifest) -> Manifest:
    """A pod of one container that passes the `restricted` Pod Security level."""
    security = {
        "runAsNonRoot": True,
        "runAsUser": 2000,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "securityContext": security, **container}],
        },
    }


@contextmanager
def url_through_relay_pod(
    client: Client, namespace: str, address: str, port: int, python_image: str
) -> Iterator[str]:
    name = f"relay-{secrets.token_hex(4)}"
    command = ["python3", "-c", Path(relay.__file__).read_text(), f"{RELAY_PORT}", address]
    container = {"image": python_image, "command": [*command, str(port)]}
    client.apply(restricted_pod(namespace, name, container))
    try:
        wait_until(
            f"the pod {name} to relay",
            lambda: "relaying" in client.kubectl("logs", name, "-n", namespace, check=False),
            timeout_seconds=180,
        )
        with tempfile.TemporaryDirectory() as logs, Daemons(Path(logs)) as daemons:
            forward = ["port-forward", "--address=127.0.0.1", "-n", namespace, name]
            daemons.start(
                "port-forward", [tool("kubectl"), *forward, f":{RELAY_PORT}"], client.environment
            )
            listening = daemons.wait_for(
                "port-forward", lambda: re.search(r"from (\S+) ->", daemons.log("port-forward"))
            )
            yield f"http://{listening[1]}"
    finally:
        client.kubectl("delete", "pod", name, "-n", namespace, "--wait=false", check=False)
