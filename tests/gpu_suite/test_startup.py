import json
from dataclasses import asdict
from pathlib import Path

import pytest

from gpu_suite.startup import read_cache_tokens, read_startup
from sizing.declarations import public_data

RECORDINGS = Path(__file__).parents[1] / "contract" / "recordings"
AVAILABLE = "Available KV cache memory: 4.48 GiB"
AFTER_WARMUP = (
    "Memory after warmup: 9.1 GiB free, 0.1 GiB committed to the KV cache, 1.0 GiB kept for "
    "transient activations; 540 KV cache blocks (4.75 GiB) fit within the requested 21.0 GiB."
)


@pytest.mark.parametrize(
    ("log", "figures"),
    [
        ("Model loading took 14.9889 GiB and 3.1 seconds", {"weights_gib": 14.9889}),
        ("Model loading took 15.0 GiB memory and 9.8 seconds", {"weights_gib": 15.0}),
        (AVAILABLE, {"kv_gib": 4.48}),
        (f"{AVAILABLE}\n{AFTER_WARMUP}", {"kv_gib": 4.75}),
        (f"{AFTER_WARMUP}\nExtended KV cache to 540 blocks (4.76 GiB).", {"kv_gib": 4.76}),
        ("Initial free memory 21.8 GiB, reserved 2.0 GiB memory for KV Cache as", {"kv_gib": 2.0}),
        ("Available KV cache memory: -1.2 GiB", {}),
        (
            "GPU KV cache size: 1,044,688 tokens, "
            "Maximum concurrency for 8,192 tokens per request: 127.53x",
            {"kv_tokens": 1044688, "max_concurrency": 127.53},
        ),
        (
            "Actual usage is 15.5 GiB for consumed memory (weights + non-torch), 1.7 GiB for peak "
            "activation, and 0.4 GiB for CUDAGraph memory.",
            {"activation_gib": 1.7},
        ),
        (
            "torch peak memory increase: 1.89GiB; non-torch forward increase memory: 0.25GiB;",
            {"activation_gib": 1.89, "non_torch_gib": 0.25},
        ),
        (
            f"(TP0) Model loading took 7.5 GiB\n(TP1) Model loading took 7.6 GiB\n"
            f"(TP0) {AVAILABLE}\n(TP1) Available KV cache memory: 4.6 GiB",
            {"weights_gib": 7.6, "kv_gib": 4.48},
        ),
        ("", {}),
    ],
)
def test_a_log_gives_the_figures_that_it_shows_and_no_others(log, figures):
    observed = asdict(read_startup(log).observed)
    assert {name: value for name, value in observed.items() if value is not None} == figures


def test_a_real_h100_log_reads_as_its_row_in_the_public_data():
    startup = asdict(read_startup(public_data("logs/0.19-h100-healthy.log").read_text()))
    rows = map(json.loads, public_data("startups.jsonl").read_text().splitlines())
    (row,) = (row for row in rows if "llama-3-1-8b--h100-80gb--tp1pp1dp1--16384" in row["source"])
    assert startup.pop("simulated") is False
    assert startup == {key: row[key] for key in startup}


@pytest.mark.parametrize("failure", ["gated-model", "preflight"])
def test_a_real_start_that_failed_early_shows_no_memory(failure):
    log = public_data(f"logs/0.19-h100-{failure}.log").read_text()
    assert set(asdict(read_startup(log).observed).values()) == {None}


@pytest.mark.parametrize("version", ["0.33.0", "0.35.0"])
def test_the_cache_is_read_from_recordings_of_real_vllm(version):
    assert read_cache_tokens((RECORDINGS / version / "metrics-under-load.txt").read_text()) == 768


@pytest.mark.parametrize(
    ("labels", "tokens"),
    [
        ('block_size="16",num_gpu_blocks="100"', 1600),
        ('block_size="16",num_gpu_blocks="100",kv_cache_size_tokens="900"', 900),
        ('block_size="16",num_gpu_blocks="100",kv_cache_size_tokens="None"', 1600),
        ('block_size="16",num_gpu_blocks="None"', None),
    ],
)
def test_the_stated_tokens_win_over_blocks(labels, tokens):
    assert read_cache_tokens(f"vllm:cache_config_info{{{labels}}} 1.0\n") == tokens
