import asyncio

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from ullage.process.responses import MAX_BODY_BYTES, BadResponse, fetch, fetch_text


async def answer(request):
    if request.path == "/moved":
        raise web.HTTPFound("/4")
    if request.path == "/hangs":
        await asyncio.Event().wait()
    if request.method == "POST":
        return web.Response(status=201, text=request.headers["X-Name"] + await request.text())
    return web.Response(body=b"a" * int(request.path[1:]))


@pytest.fixture
async def served():
    application = web.Application()
    application.router.add_route("*", "/{path}", answer)
    async with TestServer(application) as server, aiohttp.ClientSession() as session:
        yield session, server.make_url


async def test_a_body_is_read_up_to_the_limit(served):
    session, url = served
    assert await fetch_text(session, url("/4"), 30) == "aaaa"
    assert await fetch(session, url("/4"), 30, max_bytes=4) == (200, b"aaaa")
    assert await fetch(session, url("/5"), 30, max_bytes=4) == (200, None)


async def test_a_body_is_posted_with_its_headers(served):
    session, url = served
    assert await fetch(session, url("/x"), 30, body=b"b", headers={"X-Name": "a"}) == (201, b"ab")


@pytest.mark.parametrize(
    ("path", "message"),
    [("/moved", "/moved answered 302"), (f"/{MAX_BODY_BYTES + 1}", "is larger than 4 MiB")],
)
async def test_a_redirect_and_an_oversized_body_are_refused(served, path, message):
    session, url = served
    with pytest.raises(BadResponse, match=message):
        await fetch_text(session, url(path), 30)


async def test_a_server_that_hangs_times_out(served):
    session, url = served
    with pytest.raises(TimeoutError):
        await fetch_text(session, url("/hangs"), 0.01)
