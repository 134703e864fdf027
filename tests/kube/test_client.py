import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.aio import client

from ullage.api.units import MIB
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import POD


@pytest.fixture
async def answering():
    """Gives a client whose server has one answer to everything."""
    bodies = []

    async def answer(_):
        return web.Response(body=bodies[-1])

    application = web.Application()
    application.router.add_get("/{path:.*}", answer)
    async with TestServer(application) as server:
        kube = Kube(client.Configuration(str(server.make_url(""))))
        yield lambda body: bodies.append(body) or kube
        await kube.close()


async def watched(kube):
    return [event async for event in kube.watch(POD, None, {}, "1")]


async def test_an_empty_name_finds_no_object_and_not_the_list(answering):
    assert await answering(b'{"items": []}').get(POD, "team", "") is None


async def test_the_largest_object_that_etcd_takes_passes_a_watch(answering):
    event = {"type": "ADDED", "object": {"text": "\x01" * (3 * MIB // 2)}}
    assert await watched(answering(json.dumps(event).encode() + b"\n")) == [event]


@pytest.mark.parametrize("ending", [b"", b"\xc3"], ids=["in a string", "in a character"])
async def test_a_watch_that_is_cut_off_is_the_servers_failure(answering, ending):
    with pytest.raises(KubeError, match="did not answer"):
        await watched(answering(b'{"type": "ADDED", "object": "' + ending))
