"""A thin asynchronous client. `kubeconfig` logs in, and the `kubernetes` package carries calls."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.request import getproxies

import aiohttp
from kubernetes.aio import client

from ullage.api.base import Json
from ullage.api.units import MIB
from ullage.kube.errors import KubeError, ignoring_not_found, network_errors
from ullage.kube.kinds import POD, WRITTEN_KINDS, Kind

FIELD_MANAGER = "ullage"

# With the watches this stays within the client's pool of 100 connections.
_CALLS_AT_ONCE = 64
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=30)
# A log comes from the kubelet, which may be gone, and a reconcile waits for it.
_LOG_TIMEOUT = aiohttp.ClientTimeout(total=5)
_PAGE_ITEMS = 100
# etcd takes objects of 1.5 MiB, and JSON may spend six bytes on one.
_LONGEST_EVENT_BYTES = 16 * MIB
# The server ends each watch after this, so a longer silence is a dead connection. Bookmarks would
# not tell, since a kind that never changes may get none.
WATCH_SECONDS = 60
_JSON = "application/json"
_ONLY_METADATA = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_HANDSHAKE_TIMEOUT = aiohttp.ClientTimeout(total=10)
_FAREWELL_TIMEOUT = aiohttp.ClientWSTimeout(ws_close=0.2)


class Kube:
    """Calls the API server with plain dictionaries. It writes only while `may_write` says so."""

    def __init__(
        self,
        login: client.Configuration,
        watch_seconds: int = WATCH_SECONDS,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        # Otherwise each call visits a thread twice, to look for a proxy and a .netrc.
        login.client_session_kwargs = {"trust_env": bool(getproxies().keys() - {"no"})}
        self._api: Any = client.ApiClient(login)
        self._watch_seconds = watch_seconds
        self._may_write = may_write
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._sockets: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._sockets:
            await self._sockets.close()
        await self._api.close()

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        # A label or a claim's name may be empty, and that path would give the whole list.
        if name:
            with ignoring_not_found():
                return await self._call("GET", kind.path(namespace, name))
        return None

    async def pages(
        self,
        kind: Kind,
        namespace: str | None,
        query: Mapping[str, str],
        *,
        only_metadata: bool = False,
    ) -> AsyncGenerator[Json]:
        accept = _ONLY_METADATA if only_metadata else _JSON
        more = {"limit": str(_PAGE_ITEMS)}
        while True:
            page = await self._call("GET", kind.path(namespace), {**query, **more}, accept=accept)
            # An empty list of metadata has null for its items.
            yield page | {"items": page["items"] or []}
            if not page["metadata"].get("continue"):
                return
            more["continue"] = page["metadata"]["continue"]

    async def watch(
        self, kind: Kind, namespace: str | None, query: Mapping[str, str], version: str
    ) -> AsyncIterator[Json]:
        """Events after `version`, until the server ends the stream."""
        query = {
            **query,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self._watch_seconds),
        }
        timeout = aiohttp.ClientTimeout(total=1.5 * self._watch_seconds, sock_connect=10)
        with network_errors():
            async with await self._open("GET", kind.path(namespace), query, timeout) as reply:
                while line := await reply.content.readline(max_line_length=_LONGEST_EVENT_BYTES):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise KubeError.from_status(event["object"])
                    yield event

    async def log(self, namespace: str, pod: str, query: Mapping[str, str]) -> bytes:
        """`query` must bound its size."""
        path = f"{POD.path(namespace, pod)}/log"
        async with self._slots:
            with network_errors():
                async with await self._open("GET", path, query, _LOG_TIMEOUT) as reply:
                    return await reply.read()

    @asynccontextmanager
    async def websocket(
        self, path: str, query: Mapping[str, str], protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """These have a pool of their own, without a limit, since each is held for long."""
        _, url, headers, *_ = await self._api.param_serialize(
            "GET", path, query_params=list(query.items()), auth_settings=["BearerToken"]
        )
        settings = self._api.configuration
        self._sockets = self._sockets or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._api.rest_client.ssl_context),
            timeout=_HANDSHAKE_TIMEOUT,
            trust_env=True,
        )
        with network_errors():
            try:
                socket = await self._sockets.ws_connect(
                    url,
                    protocols=[protocol],
                    headers=headers,
                    timeout=_FAREWELL_TIMEOUT,
                    server_hostname=settings.tls_server_name,
                    proxy=settings.proxy,
                    proxy_headers=settings.proxy_headers,
                )
            except aiohttp.WSServerHandshakeError as error:
                message = f"the API server answered a WebSocket with HTTP {error.status}"
                raise KubeError(error.status, "ApiError", message) from None
        async with socket:
            yield socket

    async def apply(self, manifest: Json, subresource: str = "") -> Json:
        """Server-side apply, taking back fields that someone else changed."""
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        path = _path_of(manifest) + (f"/{subresource}" if subresource else "")
        return await self._call("PATCH", path, query, manifest, "application/apply-patch+yaml")

    async def patch(self, manifest: Json) -> None:
        """A JSON merge patch of the object that `manifest` names, unless that is gone."""
        query = {"fieldManager": FIELD_MANAGER}
        with ignoring_not_found():
            await self._call(
                "PATCH", _path_of(manifest), query, manifest, "application/merge-patch+json"
            )

    async def create(self, manifest: Json) -> Json:
        path = WRITTEN_KINDS[manifest["kind"]].path(manifest["metadata"]["namespace"])
        return await self._call("POST", path, {"fieldManager": FIELD_MANAGER}, manifest)

    async def replace(self, changed: Json) -> None:
        """Fails with a conflict unless its resourceVersion is still the current one."""
        await self._call("PUT", _path_of(changed), {"fieldManager": FIELD_MANAGER}, changed)

    async def delete(self, live: Json) -> None:
        """Deletes this very object and its pods, and never a successor of the same name."""
        options = {
            "propagationPolicy": "Background",
            "preconditions": {"uid": live["metadata"]["uid"]},
        }
        with ignoring_not_found():
            await self._call("DELETE", _path_of(live), body=options)

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Json:
        async with self._slots:
            if method != "GET" and not self._may_write():
                raise KubeError(0, "NotLeader", "this operator no longer holds the Lease")
            with network_errors():
                reply = await self._open(
                    method, path, query, _CALL_TIMEOUT, body, content_type, accept
                )
                async with reply:
                    result: Json = json.loads(await reply.read())
                    return result

    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
        body: Json | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> aiohttp.ClientResponse:
        _, url, headers, *_ = await self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        # The body is plain JSON already, which the client would copy field by field.
        answer = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
        reply: aiohttp.ClientResponse = answer.response
        if reply.ok:
            return reply
        raise KubeError.from_reply(reply.status, reply.headers, await reply.text(errors="replace"))


def _path_of(manifest: Json) -> str:
    metadata = manifest["metadata"]
    return WRITTEN_KINDS[manifest["kind"]].path(metadata["namespace"], metadata["name"])
