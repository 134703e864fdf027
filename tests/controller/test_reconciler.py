from dataclasses import replace
from datetime import UTC, datetime

import pytest

from controller.world import World
from ullage.api.resource import API_VERSION, KIND
from ullage.controller import reconciler
from ullage.controller.metrics import OperatorMetrics
from ullage.controller.reconciler import Reconciler
from ullage.controller.workers import Cause
from ullage.kube.errors import KubeError
from ullage.scaling.policy import TICK_SECONDS, History

CHAT = ("team", "chat")


class RefusingCluster:
    """Both client and observer. It shows one world, and takes no write but that of status."""

    def __init__(self, world):
        self._seen, self.readings, self.uid = world.seen, 0, "1"

    async def get(self, *_):
        resource = self._seen.resource.to_json()
        metadata = resource["metadata"] | {"namespace": "team", "uid": self.uid, "generation": 1}
        return resource | {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata}

    async def observe(self, *_):
        children = {
            key: child | {"metadata": child["metadata"] | {"uid": "2"}}
            for key, child in self._seen.children.items()
        }
        return replace(self._seen, children=children)

    async def with_readings(self, seen):
        self.readings += 1
        return replace(seen, now=datetime.now(UTC))

    def forget(self, _):
        pass

    async def apply(self, manifest, subresource=""):
        if subresource != "status":
            raise KubeError(403, "Forbidden", "a policy refuses it")

    async def create(self, event):
        return event


async def test_the_load_is_still_read_each_tick_while_a_child_is_refused(monkeypatch):
    monkeypatch.setattr(reconciler, "_LONGEST_POLL_SECONDS", 3600)
    monkeypatch.setattr(reconciler, "_FIRST_POLL_SECONDS", 3600)
    world = World(autoscaling={"minReplicas": 1, "maxReplicas": 4}).reconcile()
    cluster = RefusingCluster(world)
    acting = Reconciler(cluster, cluster, world.installation, OperatorMetrics())
    with pytest.raises(KubeError, match="a policy refuses it"):
        await acting.reconcile(CHAT, Cause.ITSELF)
    assert [await acting.reconcile(CHAT, Cause.TIME) for _ in range(3)] == [TICK_SECONDS] * 3
    assert cluster.readings == 4


@pytest.mark.parametrize(("uid", "is_kept"), [("1", True), ("successor", False)])
async def test_history_and_counters_are_kept_only_for_the_same_object(monkeypatch, uid, is_kept):
    world = World(autoscaling={"minReplicas": 1, "maxReplicas": 4}).reconcile()
    cluster, metrics, histories = RefusingCluster(world), OperatorMetrics(), []

    def decide(seen, installation, real=reconciler.decide):
        histories.append(seen.history)
        return real(seen, installation)

    monkeypatch.setattr(reconciler, "decide", decide)
    acting = Reconciler(cluster, cluster, world.installation, metrics)
    for each in ("1", uid):
        cluster.uid = each
        with pytest.raises(KubeError, match="a policy refuses it"):
            await acting.reconcile(CHAT, Cause.ITSELF)
    errors = metrics.registry.get_sample_value(
        "ullage_deployment_reconcile_errors_total", {"namespace": "team", "llmdeployment": "chat"}
    )
    assert (histories[1] != History(), errors) == (is_kept, 2 if is_kept else 1)
