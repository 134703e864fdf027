"""A proxy on loopback between an operator and the test's API server, with faults to order."""

import asyncio
import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

_PASSED_HEADERS = ("Authorization", "Accept", "Content-Type")


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    is_watch: bool
    at: float

    def watches(self, plural):
        return self.is_watch and self.path.endswith(f"/{plural}")


class FaultyProxy:
    """A fault is a coroutine function that answers a request in the API server's place."""

    def __init__(self, plane):
        self._plane = plane
        self._faults = []
        self._open = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.calls = []

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def fault(self, matches, answer):
        """Matching calls that are open are cut, both when the fault begins and when it ends.

        Gives the list of the calls that have met it.
        """
        fault = (matches, answer, [])
        self._faults = [fault, *self._faults]
        self._run(self._cut(matches))
        try:
            yield fault[2]
        finally:
            self._faults = [other for other in self._faults if other is not fault]
            self._run(self._cut(lambda call: call in fault[2]))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=60)

    async def _start(self):
        credentials = self._plane.credentials
        trust = ssl.create_default_context(cafile=credentials.authority)
        self._session = aiohttp.ClientSession(
            self._plane.url,
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        identity.load_cert_chain(credentials.certificate, credentials.key)
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=identity).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._cut(lambda _: True)
        await self._runner.cleanup()
        await self._session.close()

    async def _cut(self, matches):
        for call, request in list(self._open.items()):
            if matches(call):
                await refuse(request)

    async def _handle(self, request):
        call = Call(request.method, request.path, "watch" in request.query, time.monotonic())
        self.calls.append(call)
        self._open[call] = request
        try:
            for matches, answer, met in self._faults:
                if matches(call):
                    met.append(call)
                    return await answer(request)
            return await self._forward(request)
        finally:
            del self._open[call]

    async def _forward(self, request):
        headers = {key: request.headers[key] for key in _PASSED_HEADERS if key in request.headers}
        url, body = request.rel_url, await request.read() or None
        async with self._session.request(request.method, url, headers=headers, data=body) as reply:
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
            return response


async def refuse(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=503)


async def hang(_):
    await asyncio.Event().wait()


async def accept_and_say_nothing(request):
    await web.StreamResponse().prepare(request)
    await hang(request)


def throttle(seconds):
    async def answer(_):
        text = "Too many requests, please try again later.\n"
        return web.Response(status=429, text=text, headers={"Retry-After": str(seconds)})

    return answer


def end_with_error(code):
    async def answer(_):
        status = {"kind": "Status", "status": "Failure", "code": code, "message": "ended"}
        event = json.dumps({"type": "ERROR", "object": status})
        return web.Response(text=f"{event}\n", content_type="application/json")

    return answer
