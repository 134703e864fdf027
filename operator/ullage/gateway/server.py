"""Puts a gateway together, serves its own routes, and drains it."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import hdrs, web
from prometheus_client import generate_latest
from yarl import URL

from ullage.admission.metered import MeteredGate
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.api.units import parse_size_bytes
from ullage.gateway.bodies import Bodies
from ullage.gateway.call import Books
from ullage.gateway.connections import Listener
from ullage.gateway.contexts import Contexts
from ullage.gateway.dispatch import Dispatcher
from ullage.gateway.fleet import Fleet
from ullage.gateway.front import Front, shutting_down
from ullage.gateway.incidents import Incidents
from ullage.gateway.intake import Intake, Limits
from ullage.gateway.intake.routes import COUNT_TOKENS, TOKENIZE
from ullage.gateway.keys import ClientKeys, OwnKey
from ullage.gateway.metrics import Metrics
from ullage.gateway.overflow import Overflow
from ullage.gateway.probes import Probes
from ullage.gateway.settings import Settings
from ullage.gateway.turnstile import Turnstile
from ullage.gateway.upstream import KEEP_ALIVE_SECONDS, Pool
from ullage.gateway.watchdog import Cause, Watchdog

if TYPE_CHECKING:
    from ullage.gateway.discovery import Discovery

_log = logging.getLogger(__name__)
_HEALTH_PATH = "/health"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_KEY_RELOAD_SECONDS = 1.0
_DRAIN_TICK_SECONDS = 0.02


class Gateway:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._discovery: Discovery | None = None
        patience, spill = settings.patience, settings.overflow
        client_keys = ClientKeys(settings.api_keys) if settings.api_keys else None
        upstream_key = _own_key(settings.upstream_key_file, "--upstream-key-file")
        overflow_key = _own_key(spill.key_file if spill else None, "--overflow-key-file")
        self._keys = [keys for keys in (client_keys, upstream_key, overflow_key) if keys]

        self._gate = MeteredGate(settings.queue, settings.max_num_seqs)
        turnstile = Turnstile(self._gate)
        incidents = Incidents(self._gate)
        self.fleet = Fleet(turnstile, Probes(session, upstream_key), incidents)
        largest_bytes = parse_size_bytes(settings.limits.max_body_size)
        # With room for one more body, the queue chooses whom to turn away, and does so fairly.
        budget_bytes = settings.queue.max_bytes + largest_bytes
        bodies = Bodies(largest_bytes, budget_bytes, patience.sender_seconds)
        limits = Limits(settings.max_input_tokens, settings.max_output_tokens, settings.limits)
        count = self.fleet.count
        intake = Intake(limits, partial(count, TOKENIZE.path), partial(count, COUNT_TOKENS.path))
        contexts = Contexts()
        metrics = Metrics(turnstile.gate, bodies, contexts)
        self.books = Books(turnstile, bodies, intake, contexts, metrics, incidents)
        self._pool = Pool()
        self._watchdog = Watchdog(patience.stall_seconds)
        self._overflow = (
            Overflow(spill, overflow_key, self._pool, self._watchdog, metrics) if spill else None
        )
        dispatcher = Dispatcher(self.fleet, self._pool, self._watchdog, metrics, self._overflow)
        self._front = Front(self.books, self.fleet, dispatcher, client_keys, upstream_key, settings)

        self._main = Listener(self._handle_main, patience, self._count_refusal)
        self._admin = Listener(self._handle_admin, patience, self._count_refusal)
        self._pages: dict[str, Callable[[], web.Response]] = {
            _HEALTH_PATH: lambda: self._probe(passes=True),
            "/ready": lambda: self._probe(passes=self.fleet.learnt.is_set()),
            "/metrics": self._metrics_page,
            REPORT_PATH: lambda: web.json_response(self.report().to_json()),
        }
        self._main_pages = set(self._pages) if settings.admin_port is None else {_HEALTH_PATH}
        self.port = settings.port
        self.admin_port = settings.admin_port

    @classmethod
    @asynccontextmanager
    async def running(cls, settings: Settings) -> AsyncIterator["Gateway"]:
        async with AsyncExitStack() as stack:
            gateway = cls(settings, await stack.enter_async_context(_probing_session()))
            await gateway._find_replicas(stack)
            await gateway._listen(stack)
            # If one of these dies the process ends, and the kubelet restarts it.
            async with asyncio.TaskGroup() as group:
                chores = [gateway.fleet.run(), gateway._sweep(), gateway._reload_keys()]
                chores += [gateway._discovery.run()] if gateway._discovery else []
                tasks = [group.create_task(chore) for chore in chores]
                yield gateway
                for task in tasks:
                    task.cancel()

    async def drain(self, give_up: asyncio.Event) -> None:
        """Lets open and queued requests finish. Those that outlast the time get an error."""
        self._main.begin_draining()
        deadline = monotonic() + self._settings.patience.drain_seconds
        while not self._main.drained():
            if give_up.is_set() or monotonic() >= deadline:
                _log.warning("Ending the requests that are still open")
                self.books.turnstile.dismiss_all(shutting_down())
                self._watchdog.end_all(Cause.SHUTDOWN)
                return
            await asyncio.sleep(_DRAIN_TICK_SECONDS)

    def report(self) -> GatewayReport:
        sources = (*self._keys, self._discovery, self._overflow)
        problems = [*(source.problem for source in sources if source), self.fleet.problem()]
        return GatewayReport(
            known_replicas=len(self.fleet.open_replicas()),
            problem=" ".join(filter(None, problems)) or None,
            demand=self._gate.demand(monotonic()),
            incidents=self.books.incidents.recent(monotonic()),
            context_counts=self.books.contexts.counts(),
        )

    async def _find_replicas(self, stack: AsyncExitStack) -> None:
        if self._settings.service is None:
            self.fleet.list_replicas({_name_of(url): url for url in self._settings.upstreams})
            return
        # The Kubernetes client takes seconds and much memory to import.
        from ullage.gateway.discovery import Discovery
        from ullage.kube.client import Kube

        kube = await Kube.connect()
        stack.push_async_callback(kube.close)
        self._discovery = Discovery(kube, self._settings.service, self.fleet.list_replicas)

    async def _listen(self, stack: AsyncExitStack) -> None:
        stack.callback(self._pool.close_idle, since=math.inf)
        stack.push_async_callback(self._admin.close)
        stack.push_async_callback(self._main.close)
        if self.admin_port is not None:
            self.admin_port = await self._admin.listen(self._settings.host, self.admin_port)
        self.port = await self._main.listen(self._settings.host, self.port)

    async def _sweep(self) -> None:
        patience = self._settings.patience
        shortest_seconds = min(
            patience.stall_seconds, patience.sender_seconds, 2 * patience.last_call_seconds
        )
        while True:
            await asyncio.sleep(shortest_seconds / 4)
            now = monotonic()
            self._watchdog.sweep(now)
            self._main.sweep(now)
            self._admin.sweep(now)
            self._pool.close_idle(since=now - KEEP_ALIVE_SECONDS)

    async def _reload_keys(self) -> None:
        while self._keys:
            await asyncio.sleep(_KEY_RELOAD_SECONDS)
            for keys in self._keys:
                await asyncio.to_thread(keys.reload)

    async def _handle_main(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path in self._main_pages:
            return await self._handle_admin(request)
        return await self._front.handle(request, path, self._main.came_too_late(request))

    async def _handle_admin(self, request: web.BaseRequest) -> web.StreamResponse:
        page = self._pages.get(request.rel_url.raw_path)
        if page is None:
            return web.Response(status=HTTPStatus.NOT_FOUND)
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return web.Response(status=HTTPStatus.METHOD_NOT_ALLOWED, headers={hdrs.ALLOW: "GET"})
        return page()

    def _probe(self, passes: bool) -> web.Response:
        if passes and not self._main.draining:
            return web.Response(text="ok\n")
        state = "draining" if self._main.draining else "starting"
        return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text=f"{state}\n")

    def _metrics_page(self) -> web.Response:
        page = generate_latest(self.books.metrics.registry)
        return web.Response(body=page, headers={hdrs.CONTENT_TYPE: _METRICS_TYPE})

    def _count_refusal(self, reason: str) -> None:
        self.books.metrics.refusals.labels(reason).inc()


def _own_key(path: Path | None, flag: str) -> OwnKey | None:
    return OwnKey(path, flag) if path else None


def _probing_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


def _name_of(url: str) -> str:
    return str(URL(url)).partition("://")[2]
