"""Finds the engines behind a headless Service."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping

from yarl import URL

from ullage.api.base import Json
from ullage.kube.client import Kube
from ullage.kube.informer import Informer
from ullage.kube.kinds import ENDPOINT_SLICE
from ullage.manifests.engine_pod import PORT
from ullage.manifests.names import PORT_NAME

_log = logging.getLogger(__name__)
_DNS_SECONDS = 2.0


def ready_replicas(slices: Iterable[Json]) -> dict[str, str]:
    """URLs by pod. A pod can be in two slices at once, and then the worse news wins."""
    urls: dict[str, str] = {}
    unfit = set()
    for item in sorted(slices, key=lambda item: str(item.get("addressType"))):
        ports = item.get("ports") or []
        named = [port for port in ports if port.get("name") == PORT_NAME] or ports
        number = (named[0].get("port") if named else None) or PORT
        for endpoint in item.get("endpoints") or []:
            address = endpoint["addresses"][0]
            name = endpoint.get("targetRef", {}).get("name") or address
            urls.setdefault(name, _url(address, number))
            # With publishNotReadyAddresses `ready` is always true, and only the other two tell.
            state = endpoint.get("conditions") or {}
            if False in (state.get("ready"), state.get("serving")) or state.get("terminating"):
                unfit.add(name)
    return {name: url for name, url in urls.items() if name not in unfit}


def _url(address: str, port: int) -> str:
    return str(URL.build(scheme="http", host=address, port=port))


async def _addresses_of(host: str) -> list[str]:
    records = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    # A pod with two address families is still one replica.
    family = min(record[0] for record in records)
    return [str(record[4][0]) for record in records if record[0] == family]


class Discovery:
    """The watch keeps its last list while the API server is away. DNS serves until it has one."""

    def __init__(
        self,
        kube: Kube,
        service: tuple[str, str],
        on_list: Callable[[Mapping[str, str]], None],
        resolve: Callable[[str], Awaitable[list[str]]] = _addresses_of,
    ) -> None:
        self._service = service
        self._on_list = on_list
        self._resolve = resolve
        self._changed = asyncio.Event()
        self._informer = Informer(
            kube,
            ENDPOINT_SLICE,
            group_of=lambda _: service,
            on_change=lambda _: self._changed.set(),
            namespace=service[0],
            label_selector=f"kubernetes.io/service-name={service[1]}",
        )
        self.problem: str | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            fallback = tasks.create_task(self._follow_dns())
            await self._informer.synced.wait()
            fallback.cancel()
            self.problem = None
            while True:
                self._changed.clear()
                self._on_list(ready_replicas(self._informer.group(self._service)))
                await self._changed.wait()

    async def _watch(self) -> None:
        while True:
            try:
                await self._informer.run()
            except Exception:
                # Whatever the API server or a login plug-in does, open streams must go on.
                _log.exception("Watching the replicas failed")
                await asyncio.sleep(_DNS_SECONDS)

    async def _follow_dns(self) -> None:
        namespace, name = self._service
        addresses: list[str] = []
        while True:
            await asyncio.sleep(_DNS_SECONDS)
            try:
                addresses = await self._resolve(f"{name}.{namespace}.svc")
            except OSError as error:
                if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                    addresses = []
            self.problem = (
                f"The gateway cannot list EndpointSlices in {namespace}, and finds its replicas "
                "by DNS, which is slower. Check its Role and its way to the API server."
            )
            self._on_list({address: _url(address, PORT) for address in addresses})
