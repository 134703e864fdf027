"""Each row of the README's table fails in its phase, and runs once its setting is changed."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from contract.engines import simulate
from contract.wire import COMPLETIONS, completion, events, exactly, exchange, sent, token_ids
from simulated_engine import log, scheduler
from simulated_engine.crash import Crash, log_failed_start, log_failed_step
from simulated_engine.flags import parse_flags
from simulated_engine.gpu import Gpu, OutOfMemory
from simulated_engine.settings import GIB, Settings, read_settings
from simulated_engine.worker import Worker
from ullage.cli.app import app
from ullage.diagnosis.reader import LogReader
from ullage.diagnosis.verdict import Exit

README = Path(__file__).parents[2] / "images" / "simulated-engine" / "README.md"
ROWS = re.findall(r"^\| `(\w+)` \| `(\w+=\S+)` \| `(\S+)` \|$", README.read_text("utf-8"), re.M)
EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
# The settings that the other phases call for.
UNRELATED = {
    "preflight": "--max-num-seqs=8 --max-num-batched-tokens=256 --enforce-eager",
    "weights": f"--gpu-memory-utilization=0.98 --max-num-seqs=8 --enforce-eager {EXPANDABLE}",
    "profile": f"--gpu-memory-utilization=0.8 --max-num-seqs=8 --enforce-eager {EXPANDABLE}",
    "kv_cache": f"--gpu-memory-utilization=0.9 {EXPANDABLE}",
    "graph_capture": f"--max-num-batched-tokens=256 {EXPANDABLE}",
    "warmup": f"--max-num-batched-tokens=256 --enforce-eager {EXPANDABLE}",
    "runtime": "--max-num-seqs=8 --enforce-eager --max-model-len=4096",
}
HEAVY_PREFILL = {"unprofiled_bytes_per_token": "1.25Mi"}


def diagnose(text, ending=None):
    reader = LogReader()
    reader.feed(text.encode())
    return reader.diagnose(ending)


@pytest.fixture
def run(capsys):
    """Starts with these flags and variables, and answers a dozen long prompts. No clock runs."""

    def start_and_serve(*settings_and_flags):
        words = " ".join(settings_and_flags).split()
        settings = read_settings(dict(word.split("=") for word in words if word[0] != "-"))
        flags = parse_flags(["m", *(word for word in words if word[0] == "-")], settings)
        log.loading(flags, settings)
        worker = Worker(flags, settings)
        try:
            worker.open_device()
            cache = worker.start()
        except Crash as crash:
            log_failed_start(crash)
            return False, capsys.readouterr().out
        return serves(worker, cache, flags), capsys.readouterr().out

    return start_and_serve


def serves(worker, cache, flags):
    limits = scheduler.Limits(
        cache.blocks - 1, cache.block_tokens, flags.max_num_seqs, flags.max_num_batched_tokens
    )
    state = scheduler.State(waiting=tuple(scheduler.Sequence(key, 2048, 2) for key in range(12)))
    while state.waiting or state.running:
        step = scheduler.step(state, limits)
        try:
            worker.execute(step)
        except Crash as crash:
            log_failed_step(crash, step, cache_usage=0.1)
            return False
        state = step.state
    return True


def test_the_table_has_every_phase_of_the_gpu():
    assert {phase for phase, _, _ in ROWS} == UNRELATED.keys()


@pytest.mark.parametrize("version", ["0.24.0", "0.33.0"], ids=["older runner", "newer runner"])
@pytest.mark.parametrize(("phase", "trouble", "cure"), ROWS)
def test_a_phase_is_cured_by_its_own_setting_and_not_by_others(run, phase, trouble, cure, version):
    trouble += f" SIMULATED_ENGINE_VERSION={version}"
    for attempt in ("", UNRELATED[phase]):
        survived, text = run(trouble, attempt)
        assert (survived, diagnose(text).phase) == (False, phase), text
    survived, text = run(trouble, cure)
    assert survived, text


@pytest.mark.parametrize("version", ["0.24.0", "0.33.0"], ids=["older runner", "newer runner"])
def test_fewer_sequences_come_first_after_the_sampler_ran_out(run, version):
    trouble = next(trouble for phase, trouble, _ in ROWS if phase == "warmup")
    _, text = run(f"{trouble} SIMULATED_ENGINE_VERSION={version}")
    assert diagnose(text).levers[0] == "maxNumSeqs"


@pytest.mark.parametrize("version", ["0.10.2", "0.19.0", "0.33.0", "0.35.0"])
def test_the_defaults_serve_and_the_log_gives_their_sizes(run, version):
    survived, text = run(f"SIMULATED_ENGINE_VERSION={version}")
    found = diagnose(text)
    assert (survived, found.phase) == (True, "none")
    assert found.figures.weights_bytes == pytest.approx(14.99 * GIB)
    tokens = int(re.search(r"([\d,]+) tokens", text)[1].replace(",", ""))
    assert found.figures.kv_cache_bytes == pytest.approx(tokens * 128 * 1024, rel=0.01)


@pytest.mark.parametrize("trouble", ["OTHER_PROCESS_BYTES=2Gi", "GRAPH_BYTES=3Gi"])
def test_a_release_that_sizes_its_cache_last_makes_do_with_what_is_left(run, trouble):
    assert run(f"SIMULATED_{trouble} SIMULATED_ENGINE_VERSION=0.35.0")[0]


@pytest.mark.parametrize(
    ("trouble", "fragmentation", "other_process"),
    [
        ("SIMULATED_UNPROFILED_BYTES_PER_TOKEN=1.25Mi", False, False),
        ("SIMULATED_FRAGMENTATION_BYTES=2Gi --max-num-batched-tokens=1024", True, False),
        ("SIMULATED_OTHER_PROCESS_BYTES=8Gi SIMULATED_ENGINE_VERSION=0.35.0", False, True),
    ],
)
def test_the_message_shows_where_the_memory_went(run, trouble, fragmentation, other_process):
    found = diagnose(run(trouble)[1])
    assert (bool(found.fragmentation), bool(found.other_process)) == (fragmentation, other_process)


def test_the_message_is_made_of_the_allocators_counts():
    gpu = Gpu(
        Settings(
            gpu_memory_bytes=16 * GIB, other_process_bytes=3 * GIB, fragmentation_bytes=2 * GIB
        )
    )
    gpu.allocate(10 * GIB, tensors=7)
    with gpu.scratch(5 * GIB // 2, odd_shape=True):
        pass
    with pytest.raises(OutOfMemory) as refusal:
        gpu.allocate(800 * 2**20)
    asked, total, free, other, own, allocated, stranded = re.findall(
        r"([\d.]+ [GM])iB", str(refusal.value)
    )
    assert (asked, total, free, other) == ("800.00 M", "16.00 G", "768.00 M", "3.00 G")
    assert (own, allocated, stranded) == ("12.25 G", "10.00 G", "2.00 G")


def test_a_failed_start_ends_with_the_wrapper_and_status_one():
    with simulate(graph_bytes="3Gi", wait=False) as server:
        assert server.process.wait(60) == 1
        text = server.log()
    assert "Engine core initialization failed" in text.splitlines()[-1]
    shown = CliRunner().invoke(app, ["diagnose", "-", "-o", "json"], input=text)
    assert json.loads(shown.stdout)["phase"] == "graph_capture"


def test_a_dead_core_fails_open_and_later_requests_and_the_health_check(monkeypatch):
    monkeypatch.setenv("VLLM_KEEP_ALIVE_ON_ENGINE_DEATH", "1")
    with simulate(**HEAVY_PREFILL) as server:
        with sent(server, COMPLETIONS, completion(stream=True, **exactly(5000))) as connection:
            stream = connection.getresponse()
            start = stream.readline()
            culprit = exchange(server, COMPLETIONS, completion(prompt=token_ids(2048)))
            *_, error, last = events((start + stream.read()).decode())
        assert (culprit["status"], error["error"]["code"], last) == (500, 500, "[DONE]")
        assert json.loads(exchange(server, COMPLETIONS, completion())["body"]) == error
        assert exchange(server, "/health")["status"] == 503


def test_after_a_dead_core_it_exits_with_status_zero_and_only_the_log_tells():
    with simulate(**HEAVY_PREFILL) as server:
        exchange(server, COMPLETIONS, completion(prompt=token_ids(2048)))
        assert server.process.wait(60) == 0
        found = diagnose(server.log(), Exit(0, oom_killed=False))
    assert (found.phase, found.stage) == ("runtime", "prefill")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
def test_host_memory_is_really_touched_and_then_given_back():
    """The end-to-end tests have a container's limit kill it."""
    with simulate(host_bytes="150Mi") as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        while_loading = server.log().partition("Model loading took")[0]
    kib = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    assert kib["VmHWM"] > 150 * 1024 > kib["VmRSS"]
    assert diagnose(while_loading, Exit(137, oom_killed=True)).phase == "host_memory"
