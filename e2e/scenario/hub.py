"""The stand-in for the model hub, as a Service in the cluster."""

from pathlib import Path

from hub_standin import server
from testbed.cluster import Cluster

HUB_URL = "http://hub"

_PORT = 8080


def start_hub_stand_in(cluster: Cluster, namespace: str, python_image: str) -> None:
    metadata = {"name": "hub", "namespace": namespace, "labels": {"app": "hub"}}
    container = {
        "name": "hub",
        "image": python_image,
        "command": ["python3", "/hub/server.py", "--host=0.0.0.0", f"--port={_PORT}"],
        "readinessProbe": {"httpGet": {"path": "/health", "port": _PORT}, "periodSeconds": 1},
        "volumeMounts": [{"name": "source", "mountPath": "/hub"}],
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "source", "configMap": {"name": "hub"}}],
        "terminationGracePeriodSeconds": 0,
    }
    service = {"selector": {"app": "hub"}, "ports": [{"port": 80, "targetPort": _PORT}]}
    source = {"server.py": Path(server.__file__).read_text()}
    cluster.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": source},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod},
    )
    cluster.kubectl("wait", "pod/hub", "-n", namespace, "--for=condition=Ready", "--timeout=2m")
