"""The cache of the agents' reports: whom it asks, and whom it wakes."""

import pytest

from agent.rig import OTHER_UID, UID, seen_gpu, seen_report, unlabelled_node
from samples import gpu_node
from ullage.api.gpu_report import GpuHistory, GpuReport
from ullage.controller.observe.agents import Agents
from ullage.kube.pods import Pod

CHAT, CODE = ("team", "chat"), ("team", "code")


def on(node, uid=""):
    return {"metadata": {"uid": uid}, "spec": {"nodeName": node}, "status": {"podIP": "127.0.0.1"}}


class Cluster:
    """Stands in for the scraper, the informers and the clock."""

    def __init__(self):
        self.nodes = [gpu_node(name="busy"), gpu_node(name="idle")]
        self.answer = seen_report(seen_gpu((19, UID)), seen_gpu((19, OTHER_UID), index=1))
        self.asked, self.woken, self.seconds = [], [], 0
        self.agents = Agents(
            self,
            lambda: self.nodes,
            lambda node: [on(node)],
            self.woken.append,
            lambda: self.woken.append("all"),
            lambda: self.seconds,
        )

    async def gpu_report(self, agent):
        self.asked.append(agent.node_name)
        return self.answer

    async def gpu_history(self, agent):
        return GpuHistory()

    def read(self, key=CHAT, uid=UID):
        return self.agents.readings(key, [Pod(on("busy", uid))])

    async def after(self, seconds):
        """Whom the next poll asks and wakes."""
        self.seconds += seconds
        self.asked.clear()
        self.woken.clear()
        await self.agents.poll()
        return self.asked, self.woken


@pytest.fixture
async def cluster():
    made = Cluster()
    assert made.read().reports == made.read(CODE, OTHER_UID).reports == {}
    assert await made.after(0) == (["busy"], [CHAT, CODE])
    return made


async def test_deployments_share_one_read_and_a_reconcile_makes_none(cluster):
    assert cluster.read().reports == {"busy": cluster.answer}
    assert await cluster.after(1) == ([], [])
    assert await cluster.after(5) == (["busy"], [])
    cluster.agents.forget(CHAT)
    cluster.agents.forget(CODE)
    assert await cluster.after(5) == ([], [])


async def test_only_the_deployment_whose_gpu_changed_is_woken(cluster):
    cluster.answer = seen_report(seen_gpu((19.01, UID)), seen_gpu((21, OTHER_UID), index=1))
    assert await cluster.after(5) == (["busy"], [CODE])


async def test_a_silent_agent_is_borne_for_a_while_and_no_reconcile_waits_for_it(cluster):
    good, cluster.answer = cluster.answer, "no answer"
    assert await cluster.agents.histories([Pod(on("busy"))]) == {"busy": GpuHistory()}
    assert await cluster.after(5) == (["busy"], [])
    assert cluster.read().reports == {"busy": good}
    assert await cluster.agents.histories([Pod(on("busy"))]) == {}
    assert await cluster.after(30) == (["busy"], [CHAT, CODE])
    assert cluster.read().reports == {"busy": "no answer"}


async def test_a_size_wakes_all_once_and_lasts_as_long_as_its_node(cluster):
    cluster.nodes.append(unlabelled_node("bare"))
    assert await cluster.after(1) == (["bare"], ["all"])
    assert (await cluster.after(5))[1] == []
    good, cluster.answer = cluster.answer, GpuReport(state="Hung")
    await cluster.after(5)
    assert cluster.agents.sizes() == {"bare": good}
    cluster.nodes.pop()
    await cluster.after(5)
    assert cluster.agents.sizes() == {}
