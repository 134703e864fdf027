"""The live load, read through a stand-in API server's port-forward."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from status.stand_in import ENGINE_METRICS, skip_loading_certificates, stand_in_cluster
from ullage.cli.status.printer import Printer
from ullage.kube import pod_access
from ullage.kube.kubeconfig import Cluster, find_cluster
from ullage.kube.llm_deployments import Selection
from ullage.kube.pods import Pod
from ullage.status import reader
from ullage.status.reader import read_snapshots, watch_snapshots

CHAT = Selection("team", "chat")


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    skip_loading_certificates(monkeypatch)
    async with stand_in_cluster(tmp_path) as running:
        yield running


@pytest.fixture
def shown(cluster, capsys):
    async def show(selection=CHAT):
        deployments = await read_snapshots(find_cluster(cluster.kubeconfig, None), selection)
        Printer(selection, as_json=False, wide=True).print(deployments)
        out, err = capsys.readouterr()
        assert not err
        return " ".join(out.split())

    return show


async def test_engines_and_gateways_are_summed_and_each_replica_is_shown(cluster, shown):
    cluster.add("e2", "engine", metrics=ENGINE_METRICS.replace("0.5", "0.9"))
    cluster.add("starting", "engine", ready=False)
    assert (
        "Live load engines 6 requests running and 2 waiting gateways 4 requests waiting replicas "
        "e1: KV 50% full, 3 running, 1 waiting e2: KV 90% full, 3 running, 1 waiting M"
    ) in await shown()


@pytest.mark.parametrize(
    ("bodies", "why"),
    [
        ({}, "the port-forward failed: the node could not connect to its port"),
        ({"/metrics": "other 1"}, "its metrics lack vllm:num_requests_running"),
    ],
)
async def test_a_silent_replica_is_named_and_never_counted_as_idle(cluster, shown, bodies, why):
    cluster.bodies["e1"] = bodies
    words = await shown()
    assert f"engines 1 of 1 not read gateways 4 requests waiting replicas e1: {why}" in words


@pytest.mark.parametrize(
    ("forbidden", "why"),
    [
        ("pods", "you may not list pods in namespace team; ask for the `view` role"),
        ("portforward", "you may not port-forward in namespace team; ask for get and create on"),
    ],
)
async def test_without_the_right_one_line_says_why_and_the_rest_stays(
    cluster, shown, forbidden, why
):
    cluster.forbidden.add((forbidden, "team"))
    words = await shown()
    assert f"No live load: {why}" in words
    assert "Load: as last recorded" in words


async def test_pods_that_hang_are_given_up(cluster, shown, monkeypatch):
    monkeypatch.setattr(pod_access, "_GET_SECONDS", 0.05)
    cluster.bodies = {name: dict.fromkeys(bodies) for name, bodies in cluster.bodies.items()}
    assert "No live load: no pod gave it (no answer in 0.05 s)" in await shown()


async def test_of_many_replicas_the_fullest_are_shown(cluster, shown):
    for number in range(2, 10):
        cluster.add(f"e{number}", "engine", metrics=ENGINE_METRICS.replace("0.5", f"0.{number}"))
    words = await shown()
    assert all(part in words for part in ("27 requests running", "e9:", "and 3 more"))
    assert "e2:" not in words


async def test_a_deployment_asleep_still_shows_who_waits_for_it(cluster, shown):
    del cluster.pods["e1"]
    assert "engines none is running gateways 4 requests waiting" in await shown()


async def test_a_watch_follows_the_load_and_the_pods(cluster, monkeypatch):
    monkeypatch.setattr(reader, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(reader, "_REFRESH_SECONDS", 0.01)
    frames = asyncio.Queue()

    def on_update(snapshots, _):
        frames.put_nowait(snapshots[0].to_json()["liveLoad"])

    found = find_cluster(cluster.kubeconfig, None)
    watch = asyncio.create_task(watch_snapshots(found, CHAT, on_update))
    async with asyncio.timeout(30):
        assert (await frames.get())["engines"] == [
            {"pod": "e1", "runningRequests": 3, "waitingRequests": 1, "kvOccupancy": 0.5}
        ]
        cluster.add("e2", "engine")
        while len((await frames.get())["engines"]) < 2:
            pass
    watch.cancel()
    await asyncio.gather(watch, return_exceptions=True)


async def test_in_a_pod_metrics_are_read_without_the_api_server(cluster):
    async with aiohttp.ClientSession() as session, AsyncExitStack() as exits:
        access = pod_access.PodAccess(Cluster((), "in-cluster", "team"), None, session, exits)
        body = await access.get(Pod(cluster.pods["e1"]), cluster.pod_server.port, "/metrics")
    assert body == ENGINE_METRICS
