"""Gathers the observation, and wakes a reconcile when part of it changes."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from ullage.api.base import Json
from ullage.api.resource import LLMDeployment
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.observation import Observation
from ullage.controller.pods import Pod
from ullage.controller.scraper import Scraper
from ullage.controller.storage import claim_names
from ullage.kube import kinds
from ullage.kube.client import Kube
from ullage.kube.mirror import Mirror
from ullage.manifests.names import DEPLOYMENT_LABEL, ENGINE, belongs_to, engine_name

Key = tuple[str, str]
"""The namespace and name of an LLMDeployment."""

_ALL_NODES = ("", "")


class Observer:
    def __init__(
        self,
        kube: Kube,
        scraper: Scraper,
        namespace: str | None,
        wake: Callable[[Key], None],
        wake_all: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._scraper = scraper
        self._namespace = namespace
        self._nodes = Mirror(
            kube,
            kinds.NODE,
            group_of=lambda _: _ALL_NODES,
            on_change=lambda _: wake_all(),
            keep=_what_the_planner_reads,
        )
        self._children = {
            kind: Mirror(
                kube,
                kind,
                group_of=_owner_key,
                on_change=wake,
                namespace=namespace,
                label_selector=DEPLOYMENT_LABEL,
            )
            for kind in (
                kinds.DEPLOYMENT,
                kinds.SERVICE,
                kinds.DISRUPTION_BUDGET,
                kinds.JOB,
                kinds.POD,
            )
        }
        self.mirrors = [self._nodes, *self._children.values()]

    async def observe(
        self, resource: LLMDeployment, status: LLMDeploymentStatus, now: datetime
    ) -> Observation:
        spec, name = resource.spec, resource.metadata.name
        namespace = str(resource.metadata.namespace)
        key = (namespace, name)
        pods = [Pod(raw) for raw in self._children[kinds.POD].group(key)]
        measured = spec.autoscaling and not spec.paused
        loads, scrape_errors = await self._scraper.scrape(
            [pod for pod in pods if measured and pod.component == ENGINE and pod.loaded]
        )
        reference = spec.model.config_map_ref
        return Observation(
            resource=resource,
            status=status,
            now=now,
            nodes=self._nodes.group(_ALL_NODES),
            children=await self._named_like_children(key),
            jobs=[job for job in self._children[kinds.JOB].group(key) if belongs_to(job, name)],
            pods=pods,
            config_map=(
                await self._kube.get(kinds.CONFIG_MAP, namespace, reference.name)
                if reference
                else None
            ),
            claims={c: await self._kube.get(kinds.CLAIM, namespace, c) for c in claim_names(spec)},
            loads=loads,
            scrape_errors=scrape_errors,
            pod_specs_by_node=await self._tenants(pods, status),
        )

    async def _tenants(self, pods: list[Pod], status: LLMDeploymentStatus) -> dict[str, list[Json]]:
        """An operator for one namespace cannot see the other tenants."""
        rolling = status.updated_replicas < status.replicas
        if self._namespace or not rolling or all(pod.unschedulable is None for pod in pods):
            return {}
        specs: dict[str, list[Json]] = {}
        for node in {pod.node_name for pod in pods if pod.node_name and pod.active}:
            fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
            pages = self._kube.pages(kinds.POD, None, {"fieldSelector": fields})
            specs[node] = [pod["spec"] async for page in pages for pod in page["items"]]
        return specs

    async def _named_like_children(self, key: Key) -> dict[tuple[str, str], Json]:
        namespace, name = key

        async def find(kind: kinds.Kind, child: str) -> Json | None:
            # The Deployment holds the pins and the rollout's state, so a stale copy will not do.
            mirrored = [] if kind is kinds.DEPLOYMENT else self._children[kind].group(key)
            known = next((item for item in mirrored if item["metadata"]["name"] == child), None)
            # An object of the same name that is somebody else's is in no mirror.
            return known or await self._kube.get(kind, namespace, child)

        wanted = [
            (kinds.DEPLOYMENT, engine_name(name)),
            (kinds.SERVICE, name),
            (kinds.SERVICE, engine_name(name)),
            (kinds.DISRUPTION_BUDGET, engine_name(name)),
        ]
        found = await asyncio.gather(*(find(kind, child) for kind, child in wanted))
        return {
            (k.name, child): live for (k, child), live in zip(wanted, found, strict=True) if live
        }


def _owner_key(child: Json) -> Key:
    return (child["metadata"]["namespace"], child["metadata"]["labels"][DEPLOYMENT_LABEL])


def _what_the_planner_reads(node: Json) -> Json:
    """Heartbeats change a node every few minutes, and must not wake every deployment."""
    metadata, status = node["metadata"], node.get("status", {})
    return {
        "metadata": {key: metadata[key] for key in ("name", "uid", "labels") if key in metadata},
        "spec": {"taints": node.get("spec", {}).get("taints", [])},
        "status": {key: status.get(key, {}) for key in ("allocatable", "capacity")},
    }
