"""What a person would look at first when a namespace misbehaves."""

import json

from testbed.client import Client
from testbed.errors import TestbedError
from testbed.processes import tail

EVENT_LINES = 40
LOG_LINES = 30


def describe_namespace(client: Client, namespace: str) -> str:
    """Never raises, since that would hide the failure that it is called to explain."""

    options = ("-n", namespace, "--request-timeout=10s")

    def kubectl(*args: str) -> str:
        return client.kubectl(*args, *options, check=False)

    try:
        pods = json.loads(client.kubectl("get", "pods", "--output=json", *options))["items"]
    except TestbedError as error:
        return f"The cluster does not answer: {error}"
    sections = {
        f"pods in {namespace}": kubectl("get", "pods", "--output=wide"),
        "events": tail(kubectl("events"), EVENT_LINES),
    }
    for pod in pods:
        status = pod["status"]
        for container in status.get("initContainerStatuses", []) + status.get(
            "containerStatuses", []
        ):
            name = f"{pod['metadata']['name']}/{container['name']}"
            logs = ["logs", pod["metadata"]["name"], "-c", container["name"], f"--tail={LOG_LINES}"]
            sections[f"log of {name}"] = kubectl(*logs)
            if container["restartCount"]:
                sections[f"previous log of {name}"] = kubectl(*logs, "--previous")
    return "\n".join(f"--- {title}\n{text.rstrip()}" for title, text in sections.items())
