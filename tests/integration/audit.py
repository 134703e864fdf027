"""What service accounts asked of the API server, by its own audit log."""

import json
from typing import NamedTuple

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Right(NamedTuple):
    namespace: str | None
    group: str
    resource: str
    verb: str


class AuditLog:
    def __init__(self, folder):
        self._path, policy = folder / "audit.log", folder / "policy.json"
        policy.write_text(json.dumps(_POLICY))
        self.flags = [f"--audit-policy-file={policy}", f"--audit-log-path={self._path}"]

    def rights_used(self, namespace, account, decision="allow"):
        user = f"system:serviceaccount:{namespace}:{account}"
        *whole_lines, _ = self._path.read_text().split("\n")
        return {
            _right(event)
            for event in (json.loads(line) for line in whole_lines if user in line)
            if event["user"]["username"] == user
            and "objectRef" in event
            and event.get("annotations", {}).get("authorization.k8s.io/decision") == decision
        }


def _right(event):
    target = event["objectRef"]
    resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
    return Right(target.get("namespace"), target.get("apiGroup", ""), resource, event["verb"])
