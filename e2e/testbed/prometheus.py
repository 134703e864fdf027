"""A real Prometheus on loopback, and promtool.

They come from two places: conda-forge's package has no promtool, and Debian's server is built
without Kubernetes discovery.
"""

import json
import shutil
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed.client import Manifest
from testbed.errors import TestbedError
from testbed.node.debian import unpacked
from testbed.processes import Daemons, free_ports
from testbed.tools import tool


def promtool() -> Path:
    if found := shutil.which("promtool"):
        return Path(found)
    if not shutil.which("apt-get"):
        raise TestbedError("promtool is missing, and there is no apt to get it. Put it on PATH.")
    return unpacked(["prometheus"], "-prometheus") / "usr/bin/promtool"


class Prometheus:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path: str, parameters: Mapping[str, str] | None = None) -> Any:
        """The data of an answer of its HTTP API."""
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters or {})}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=30) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise TestbedError(f"Prometheus refused {parameters}: {error.read()!r}") from None

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        found = self.ask("query", {"query": expression})["result"]
        return [(sample["metric"], float(sample["value"][1])) for sample in found]

    def is_ready(self) -> bool:
        try:
            return bool(self.query("vector(1)"))
        except (OSError, TestbedError):
            return False


@contextmanager
def running_prometheus(
    folder: Path, scrape_configs: Sequence[Manifest], rule_groups: Sequence[Manifest]
) -> Iterator[Prometheus]:
    """It evaluates the rules every second."""
    program = tool("prometheus")
    (port,) = free_ports(1)
    rules, config = folder / "rules.json", folder / "prometheus.json"
    settings = {
        "global": {"evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": scrape_configs,
    }
    with Daemons(folder) as daemons:
        rules.write_text(json.dumps({"groups": rule_groups}))
        config.write_text(json.dumps(settings))
        flags = [
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        daemons.start("prometheus", [program, *flags])
        prometheus = Prometheus(port)
        daemons.wait_for("prometheus", prometheus.is_ready)
        yield prometheus
