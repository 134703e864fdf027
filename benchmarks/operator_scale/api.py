"""The administrator's calls to the API server, many at a time."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Iterable
from typing import Any

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from testbed.client import Manifest
from testbed.control_plane import ControlPlane
from testbed.errors import TestbedError

_CALLS_AT_ONCE = 8
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION")


class Api:
    def __init__(self, plane: ControlPlane) -> None:
        trust = ssl.create_default_context(cafile=plane.credentials.authority)
        self.session = aiohttp.ClientSession(
            plane.url,
            connector=aiohttp.TCPConnector(ssl=trust),
            headers={"Authorization": f"Bearer {plane.credentials.admin_token}"},
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**20,
        )
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def call(self, method: str, path: str, body: Manifest | None = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        text = json.dumps(body) if body else None
        async with (
            self._turns,
            self.session.request(method, path, data=text, headers={"Content-Type": kind}) as reply,
        ):
            if not reply.ok:
                raise TestbedError(f"{method} {path}: {await reply.text()}")
            return await reply.json()

    async def create_all(self, path: str, manifests: Iterable[Manifest]) -> None:
        """`path` may hold {namespace}."""

        async def create(manifest: Manifest) -> None:
            await self.call("POST", path.format_map(manifest["metadata"]), manifest)

        await asyncio.gather(*map(create, manifests))

    async def changes(self, path: str, **query: str) -> AsyncIterator[Manifest]:
        """Each object as it is, and then as it changes. Some may come twice."""
        while True:
            async with self.session.get(path, params={"watch": "true", **query}) as reply:
                async for line in reply.content:
                    if (event := json.loads(line))["type"] in ("ADDED", "MODIFIED"):
                        yield event["object"]

    async def writes(self) -> int:
        """By the server's own count, and by any client. Leases are renewed at rest by design."""
        async with self.session.get("/metrics") as reply:
            lines = (await reply.text()).splitlines()
        counter = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(counter)
            for sample in family.samples
            if sample.labels["verb"] in _WRITES and sample.labels["resource"] != "leases"
        )
