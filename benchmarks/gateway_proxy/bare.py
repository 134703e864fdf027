"""The baseline: a streaming proxy on aiohttp and uvloop that looks at no body."""

import sys
from collections.abc import AsyncIterator

import aiohttp
import uvloop
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

_HOP_BY_HOP = ("Connection", "Host", "Keep-Alive", "Transfer-Encoding")


def application(upstream: URL) -> web.Application:
    session: aiohttp.ClientSession

    async def connect(app: web.Application) -> AsyncIterator[None]:
        nonlocal session
        async with aiohttp.ClientSession(
            upstream,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        ) as session:
            yield

    async def relay(request: web.Request) -> web.StreamResponse:
        async with session.request(
            request.method,
            request.rel_url,
            headers=_end_to_end(request.headers),
            data=await request.read(),
            allow_redirects=False,
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            await response.prepare(request)
            while data := await answer.content.readany():
                await response.write(data)
        await response.write_eof()
        return response

    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.router.add_route("*", "/{path:.*}", relay)
    return app


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in _HOP_BY_HOP:
        kept.popall(name, None)
    return kept


if __name__ == "__main__":
    web.run_app(
        application(URL(sys.argv[2])),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=4096,
        access_log=None,
        handler_cancellation=True,
        loop=uvloop.new_event_loop(),
    )
