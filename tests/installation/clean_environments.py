"""Ullage as pip installs it, with unpinned dependencies, outside the checkout.

`make test-install` runs this. It takes minutes, and the git install takes only what is committed.
"""

import json
import os
import re
import shutil
import urllib.request
from contextlib import suppress
from importlib.metadata import metadata, version

import openai
import pytest
from typer.main import get_group

from contract.engines import MODEL, simulate
from integration.harness import Space
from scenario.install import REPOSITORY
from testbed.processes import Daemons, free_ports, run
from testbed.tools import conda_prefix
from ullage.cli.app import app

KOPF_MINORS = re.findall(r"Python :: 3\.(\d+)", " ".join(metadata("kopf").get_all("Classifier")))
OLDEST = metadata("ullage")["Requires-Python"].removeprefix(">=")
NEWEST = f"3.{max(map(int, KOPF_MINORS))}"
INSTALLS = [(python, way) for way in ("wheel", "git", "sdist") for python in (NEWEST, OLDEST)]

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
WORK = {
    "plan Qwen/Qwen3-8B --gpu=L4 --context=8192": "--max-model-len",
    "render -f chat.yaml --gpu=L4": "kind: Deployment",
    "compare Qwen/Qwen3-8B --prices=prices.csv --gpu=L4": "Example Cloud",
    "simulate trace.csv -f chat.yaml --gpu=L40S --plot=replicas.svg": "GPU-hours",
}
IMPORT_EVERYTHING = """
import importlib, pkgutil, sys, ullage
assert ullage.__file__.startswith(sys.prefix), ullage.__file__
for module in pkgutil.walk_packages(ullage.__path__, "ullage."):
    if module.name != "ullage.__main__":
        importlib.import_module(module.name)
"""
HELP_OF_EACH = """
import sys
from ullage.cli.app import app
for command in sys.argv[1:]:
    app([command, "--help"], prog_name="ullage", standalone_mode=False)
"""


class Installed:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "KUBE"))}
        self.environment = inherited | {"HF_HUB_OFFLINE": "1"}

    def run(self, program, *arguments, **options):
        command = [self.bin / program, *arguments]
        return run(command, env=self.environment, cwd=self.folder, **options)


@pytest.fixture(scope="module", params=INSTALLS, ids="-".join)
def installed(request, distributions, tmp_path_factory):
    python, way = request.param
    place = Installed(tmp_path_factory.mktemp("clean"))
    run([conda_prefix(f"python={python}") / "bin/python", "-m", "venv", place.bin.parent])
    source = (distributions | {"git": f"git+{REPOSITORY.as_uri()}"})[way]
    place.run("pip", "install", "--no-compile", source)
    yield place
    shutil.rmtree(place.folder)


def test_every_module_imports_and_every_command_starts(installed):
    installed.run("python", "-c", IMPORT_EVERYTHING)
    for program in ("ullage", "kubectl-ullage"):
        assert installed.run(program, "--version") == f"ullage {version('ullage')}\n"
    helps = installed.run("python", "-c", HELP_OF_EACH, *get_group(app).commands)
    assert re.findall(r"Usage: ullage (\w+)", helps) == list(get_group(app).commands)


def test_the_commands_that_need_no_server_do_their_work(installed):
    for name in ("chat.yaml", "prices.csv"):
        shutil.copy(REPOSITORY / "examples" / name, installed.folder)
    trace = (REPOSITORY / "examples/traces/lunch-peak.csv").read_text().splitlines(keepends=True)
    (installed.folder / "trace.csv").write_text("".join(trace[:100]))
    for line, words in WORK.items():
        assert words in installed.run("ullage", *line.split())
    assert "<svg" in (installed.folder / "replicas.svg").read_text()
    diagnosis = installed.run("ullage", "diagnose", "-", "-o", "json", stdin=OUT_OF_MEMORY)
    assert json.loads(diagnosis)["figures"]["requestedBytes"] == 2 * 2**30
    report = installed.run("ullage", "agent", "--once", check=False)
    assert re.match(r"\w+: ", report), report
    assert "Traceback" not in report


def test_the_gateway_serves_and_the_load_test_writes_its_report(installed):
    port, admin_port = free_ports(2)
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{admin_port}/ready"):
            return True

    with simulate(tokens_per_second=500) as engine, Daemons(installed.folder) as daemons:
        flags = [f"--upstream={engine.url}", f"--port={port}", f"--admin-port={admin_port}"]
        daemons.start(
            "gateway", [installed.bin / "ullage", "gateway", *flags], installed.environment
        )
        daemons.wait_for("gateway", is_ready)
        with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            hello = [{"role": "user", "content": "Hello"}]
            chunks = list(client.chat.completions.create(model=MODEL, messages=hello, stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert chunks[-1].choices[0].finish_reason

        load = "--users=2 --step-seconds=2 --input-tokens=64 --output-tokens=4 -o json"
        lenient = "--target-first-token-seconds=60 --target-tokens-per-second=0 --html=report.html"
        result = installed.run("ullage", "loadtest", url, *load.split(), *lenient.split())
        assert json.loads(result)["steps"][0]["outputTokensPerSecond"] > 0
        assert "system-ui" in (installed.folder / "report.html").read_text()
        assert "Traceback" not in daemons.log("gateway")


def test_the_operator_reconciles_and_status_explains_it(installed, released):
    space = Space(released, installed.folder.name)
    as_operator = {"KUBECONFIG": str(released.kubeconfig_for("ullage", "ullage"))}
    flags = ["--image=ullage:test", "--own-namespace=ullage", "--pod-name=ullage"]
    with Daemons(installed.folder) as daemons:
        command = [installed.bin / "ullage", "operator", *flags]
        daemons.start("operator", command, installed.environment | as_operator)
        try:
            llm = space.serving()
            llm.edit(replicas=2)
            space.new_pods(llm)
            where = ("-n", space.name, f"--kubeconfig={released.kubeconfig}")
            assert "NVIDIA-L4" in installed.run("kubectl-ullage", llm.name, *where, check=False)
        finally:
            print(daemons.log("operator"))
            space.clear()
        assert "Traceback" not in daemons.log("operator")
