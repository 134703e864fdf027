"""The command in a process of its own."""

import json
import signal
import subprocess
import sys

import pytest

from loadtest.scripted_server import scripted
from loadtest.test_command import LENIENT, QUICK
from loadtest_generator import paced
from loadtest_generator.command import run_loadtest
from real_vllm.serving import launch

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_steps(number, tmp_path):
    html, users = tmp_path / "report.html", "--users=" + ",".join(map(str, range(1, 200)))
    with scripted() as server:
        command = [sys.executable, "-m", "ullage", "loadtest", server.url, *QUICK, *LENIENT, users]
        with subprocess.Popen(
            [*command, f"--html={html}"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stderr if "2 users" in line)
            process.send_signal(number)
            report = json.loads(process.communicate()[0])
    assert (process.returncode, report["ending"], report["steps"][0]["users"]) == (1, "stopped", 1)
    assert "</html>" in html.read_text()


def test_the_paced_server_gives_the_lengths_that_are_asked_for():
    with launch([sys.executable, paced.__file__], {}) as server:
        [step] = run_loadtest(server.url, [2], 1.5, 64, 3)
    assert (step.mean_input_tokens, step.mean_output_tokens) == (64, 3)


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("ullage.cli.app", {"aiohttp", "kopf", "kubernetes"}),
        ("ullage.loadtest.ramp", {"kopf", "kubernetes"}),
    ],
)
def test_slow_imports_wait_until_they_are_needed(module, spared):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not spared & set(loaded)
