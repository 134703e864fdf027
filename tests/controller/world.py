"""Observations built by hand, for the pure decision."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from samples import QWEN_8B_CONFIG, gpu_node, resource_with
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.decision import decide
from ullage.controller.findings import as_conditions
from ullage.controller.inventory import Inventory
from ullage.controller.observation import Observation
from ullage.kube.pods import Pod
from ullage.manifests.installation import Installation

START = datetime(2030, 1, 1, tzinfo=UTC)
STATED = {"configMapRef": {"name": "config"}}


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


class World:
    """Carries each decision over into the next observation, as the API server would."""

    def __init__(self, gateway_starts=True, **changes):
        self._gateway_starts = gateway_starts
        self.installation = Installation("ullage:test")
        self.seen = Observation(
            resource=resource_with(**{"model": STATED} | changes),
            status=LLMDeploymentStatus(),
            now=START,
            inventory=Inventory([gpu_node("L4")]),
            config_map={"data": {"config.json": json.dumps(QWEN_8B_CONFIG)}},
        )

    def declare(self, **changes):
        return self.reconcile(resource=resource_with(**{"model": STATED} | changes))

    def reconcile(self, seconds=None, **observed):
        if seconds is not None:
            observed["now"] = START + timedelta(seconds=seconds)
        known = self.seen.inventory
        inventory = Inventory(
            observed.pop("nodes", known.nodes), observed.pop("sizes", known.sizes)
        )
        seen = replace(self.seen, inventory=inventory, **observed)
        if self._gateway_starts and seen.own_deployment("gateway"):
            others = [pod for pod in seen.pods if pod.component != "gateway"]
            seen = replace(seen, pods=[*others, self.gateway(ready_at=0)])
        self.decision = decide(seen, self.installation)
        children = {
            k: live for k, live in seen.children.items() if live not in self.decision.delete
        }
        jobs = [job for job in seen.jobs if job not in self.decision.delete]
        for manifest in self.decision.apply:
            if manifest["kind"] == "Job":
                stamp = {"uid": f"job-{seen.now}", "creationTimestamp": seen.now.isoformat()}
                jobs.append(manifest | {"metadata": manifest["metadata"] | stamp})
            else:
                children[manifest["kind"], manifest["metadata"]["name"]] = manifest
        conditions = as_conditions(self.decision.findings, seen.status, 1, seen.now)
        status = self.decision.status.model_copy(update={"conditions": conditions})
        history = self.decision.replicas.history if self.decision.replicas else seen.history
        self.seen = replace(seen, status=status, children=children, jobs=jobs, history=history)
        return self

    def reason(self, type_):
        return self.seen.status.condition(type_).reason

    @property
    def template(self):
        return self.seen.deployment["spec"]["template"]

    @property
    def replaces_in_place(self):
        return self.seen.deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0

    def engine(self, name, **state):
        return pod(name, self.template, **state)

    def gateway(self, name="gateway", **state):
        return pod(name, self.seen.own_deployment("gateway")["spec"]["template"], **state)

    def facts_pod(self, **state):
        (job,) = self.seen.jobs
        owners = {"ownerReferences": [{"uid": job["metadata"]["uid"]}]}
        return pod("facts", job["spec"]["template"], metadata=owners, **state)


def pod(
    name, template, *, node="l4", ready_at=None, unschedulable=None, metadata=None, **container
):
    conditions = []
    if ready_at is not None:
        conditions.append({"type": "Ready", "status": "True", "lastTransitionTime": at(ready_at)})
        container.setdefault("state", {"running": {}})
    if unschedulable:
        node = None
        conditions.append(
            {"type": "PodScheduled", "reason": "Unschedulable", "message": unschedulable}
        )
    own = {"name": name, "creationTimestamp": at(0), **(metadata or {})}
    statuses = [{"name": template["spec"]["containers"][0]["name"], **container}]
    return Pod(
        {
            "metadata": template["metadata"] | own,
            "spec": template["spec"] | {"nodeName": node},
            "status": {"conditions": conditions, "containerStatuses": statuses},
        }
    )


def exited(code=1, started=0, finished=5, **more):
    times = {"startedAt": at(started), "finishedAt": at(finished)}
    return {"terminated": {"exitCode": code, **times, **more}}
