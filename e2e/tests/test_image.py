"""The built image, looked at from inside a pod."""

import json

from scenario.install import REPOSITORY
from testbed.waiting import wait_until

BUILD_TOOLS = (
    r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|ld|as)(-[0-9]+)?|make|cmake|rustc|git|uvx?|pip[0-9.]*|wheel"
    r"|easy_install|setuptools|pkg_resources|ensurepip|hatchling"
)
# Programs and top-level Python packages by their name, and any wheel, since pip runs from its own.
LOOK = r"""
import json, os, re, sys
found = []
for folder, folders, files in os.walk("/"):
    if folder == "/":
        folders[:] = set(folders) - {"dev", "proc", "sys"}
    if re.search(r"/(s?bin|(site|dist)-packages|python3[0-9.]*)$", folder):
        found += [f"{folder}/{name}" for name in folders + files]
    found += [f"{folder}/{name}" for name in files if name.endswith(".whl")]
print(json.dumps([path for path in found if re.fullmatch(sys.argv[1], os.path.basename(path))]))
"""


def test_the_image_holds_ullage_and_no_build_tool(cluster, namespace):
    container = {
        "name": "look",
        "image": cluster.provide_image("ullage", REPOSITORY),
        "command": ["python", "-c", LOOK, rf"ullage|.*\.whl|{BUILD_TOOLS}"],
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {"name": "image", "namespace": namespace}
    spec = {"restartPolicy": "Never", "containers": [container]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def has_ended():
        phase = cluster.get("pod", "image", "-n", namespace)["status"]["phase"]
        return phase in ("Succeeded", "Failed")

    wait_until("the pod to end", has_ended, 120)
    found = json.loads(cluster.kubectl("logs", "image", "-n", namespace))
    cluster.kubectl("delete", "pod", "image", "-n", namespace)
    assert "/opt/ullage/bin/ullage" in found
    assert [path for path in found if not path.endswith("/ullage")] == []
