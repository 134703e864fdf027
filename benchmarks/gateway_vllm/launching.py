"""`ullage gateway` in front of an engine on loopback."""

import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

from real_vllm.serving import Server, launch
from testbed.waiting import wait_until
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.vllm.metrics import EngineLoad, parse_load


@contextmanager
def gateway_before(engine: Server, *flags: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "ullage", "gateway", f"--upstream={engine.url}", *flags]
    with launch(command, {}) as gateway:
        wait_until(
            "the gateway to find its engine",
            lambda: GatewayReport.model_validate_json(_get(gateway, REPORT_PATH)).known_replicas,
            30,
            0.05,
        )
        yield gateway


def load_of(engine: Server) -> EngineLoad:
    return parse_load(_get(engine, "/metrics"))


def _get(server: Server, path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(server.url + path, timeout=30) as answer:
        return str(answer.read().decode())
