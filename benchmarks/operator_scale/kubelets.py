"""Stands in for the scheduler, the kubelets, and the pods' ports. Every address is on loopback."""

import asyncio
import itertools
import re
import ssl
import time
from datetime import UTC, datetime
from ipaddress import IPv4Address

from aiohttp import web

from operator_scale.api import Api
from operator_scale.objects import node_name
from scenario.install import REPOSITORY
from testbed.client import Manifest
from testbed.credentials import Credentials
from ullage.api.demand import GatewayDemand
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.names import COMPONENT_LABEL, DEPLOYMENT_LABEL, ENGINE

_FIRST_ADDRESS = IPv4Address("127.77.0.1")
_RECORDED_PAGE = REPOSITORY / "tests/contract/recordings/0.33.0/metrics-under-load.txt"
# The recording leaves out most histograms, which make up the bulk of a real page.
_BUCKETS = 'vllm:e2e_request_latency_seconds_bucket{engine="0",le="1.0",model_name="m"} 0.0\n' * 450
_LOG = "Model loading took 15.27 GiB memory and 9 seconds\nAvailable KV cache memory: 2.38 GiB\n"


def _engine_page(running: int, waiting: int, occupancy: float) -> bytes:
    page = _RECORDED_PAGE.read_text()
    gauges = {"num_requests_running": running, "num_requests_waiting": waiting}
    for name, value in (gauges | {"kv_cache_usage_perc": occupancy}).items():
        page = re.sub(rf"(?m)^(vllm:{name}{{.*}}) .*$", rf"\1 {value}", page)
    return (page + _BUCKETS).encode()


class Kubelets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._began = time.monotonic()
        self._numbers = itertools.count()
        self._deployment_at: dict[str, str] = {}
        self._idle_page, self._full_page = _engine_page(0, 0, 0), _engine_page(8, 40, 0.97)
        application = web.Application()
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get(REPORT_PATH, self._report)
        application.router.add_get("/containerLogs/{pod:.*}", self._log)
        self.runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        self.overloaded: set[str] = set()
        self.engine_scrapes = 0

    async def open(self, credentials: Credentials) -> int:
        """Returns the port at which the API server asks for logs."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(credentials.certificate, credentials.key)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=context).start()
        return int(self.runner.addresses[0][1])

    async def run(self) -> None:
        started: set[str] = set()
        unplaced = {"labelSelector": DEPLOYMENT_LABEL, "fieldSelector": "spec.nodeName="}
        async with asyncio.TaskGroup() as tasks:
            async for pod in self._api.changes("/api/v1/pods", **unplaced):
                if pod["metadata"]["uid"] not in started:
                    started.add(pod["metadata"]["uid"])
                    tasks.create_task(self._start(pod))

    async def _start(self, pod: Manifest) -> None:
        metadata, number = pod["metadata"], next(self._numbers)
        component, address = metadata["labels"][COMPONENT_LABEL], str(_FIRST_ADDRESS + number)
        self._deployment_at[address] = metadata["labels"][DEPLOYMENT_LABEL]
        port = engine_pod.PORT if component == ENGINE else gateway_pod.ADMIN_PORT
        await web.TCPSite(self.runner, address, port).start()

        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        binding = {"metadata": {"name": metadata["name"]}, "target": {"name": node_name(number)}}
        await self._api.call("POST", f"{path}/binding", binding)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        container = {"name": component, "image": "x", "imageID": "", "restartCount": 0}
        container |= {"ready": True, "started": True, "state": {"running": {"startedAt": now}}}
        status = {
            "phase": "Running",
            "podIP": address,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            "containerStatuses": [container],
        }
        await self._api.call("PATCH", f"{path}/status", {"status": status})

    async def _metrics(self, request: web.Request) -> web.Response:
        self.engine_scrapes += 1
        is_full = self._deployment_at[str(request.url.host)] in self.overloaded
        return web.Response(body=self._full_page if is_full else self._idle_page)

    async def _report(self, _: web.Request) -> web.Response:
        demand = GatewayDemand(uptime_seconds=time.monotonic() - self._began)
        return web.json_response(GatewayReport(known_replicas=1, demand=demand).to_json())

    async def _log(self, _: web.Request) -> web.Response:
        return web.Response(text=_LOG)
