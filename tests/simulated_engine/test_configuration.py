import re
from pathlib import Path

import pytest

from simulated_engine.crash import Crash
from simulated_engine.flags import parse_flags
from simulated_engine.settings import GIB, VARIABLES, Settings, SettingsError, read_settings
from simulated_engine.worker import Worker

ROOT = Path(__file__).parents[2]
IMAGE = ROOT / "images" / "simulated-engine"


def flags(line, **settings):
    return parse_flags(line.split(), Settings(**settings))


def cache(line, **settings):
    return Worker(flags(line, **settings), Settings(**settings)).start()


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("org/model", "served_model_name", ["org/model"]),
        ("--model org/model", "model", "org/model"),
        ("m --served-model-name a b --revision abc", "served_model_name", ["a", "b"]),
        ("m --max-model-len=4096", "max_model_len", 4096),
        ("m --max_model_len 8K", "max_model_len", 8192),
        ("m --max-model-len 1.5k", "max_model_len", 1500),
        ("m --kv-cache-memory-bytes 64M", "kv_cache_memory_bytes", 64 * 2**20),
        ("m --no-enable-prefix-caching --trust-remote-code", "enable_prefix_caching", False),
        ("m --port 1 --port 2", "port", 2),
        ("m -tp 2", "tensor_parallel_size", 2),
    ],
)
def test_flags_are_read_as_vllm_reads_them(line, field, value):
    assert getattr(flags(line), field) == value


@pytest.mark.parametrize(
    ("line", "version", "complaint"),
    [
        ("m --shutdown-timeout 5", "0.17.1", "unrecognized arguments: --shutdown-timeout"),
        ("m --swap-space 4", "0.33.0", "unrecognized arguments: --swap-space"),
        ("m --gpu-memory-utilization 1.2", "0.33.0", "at most 1"),
        ("m --max-num-seqs 0", "0.33.0", "above zero"),
        ("m --dtype int4", "0.33.0", "invalid choice"),
    ],
)
def test_a_flag_that_the_release_would_refuse_is_refused(line, version, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        flags(line, engine_version=version)
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("utilization", [0.85, 0.88])
@pytest.mark.parametrize("version", ["0.10.2", "0.33.0", "0.35.0"])
def test_the_defaults_hold_an_ordinary_plan(utilization, version):
    line = f"m --gpu-memory-utilization {utilization} --max-model-len 8192"
    assert cache(line, engine_version=version).concurrency > 2


@pytest.mark.parametrize(
    ("line", "blocks"),
    [
        ("--kv-cache-memory-bytes 2G", 1024),
        ("--kv-cache-memory-bytes 2G --kv-cache-dtype fp8", 2048),
        ("--kv-cache-memory-bytes 2G --tensor-parallel-size 4", 4096),
        ("--kv-cache-memory-bytes 2G --block-size 64", 256),
        ("--kv-cache-memory-bytes 2G --num-gpu-blocks-override 600", 600),
    ],
)
def test_stated_sizes_decide_the_cache(line, blocks):
    assert cache(f"m {line}").blocks == blocks


@pytest.mark.parametrize(
    "line",
    ["--gpu-memory-utilization 0.95", "--enforce-eager", "--max-num-seqs 8", "-tp 2"],
)
def test_a_lever_makes_the_cache_larger(line):
    assert cache(f"m {line}").blocks > cache("m").blocks


def test_an_automatic_length_is_the_longest_that_fits():
    assert cache("m --max-model-len auto --num-gpu-blocks-override 11").max_model_len == 160


@pytest.mark.parametrize(
    ("line", "settings", "complaint"),
    [
        ("m --max-model-len 128K", {}, "To serve at least one request"),
        ("m", {"weights_bytes": 21 * GIB}, "No available memory for the cache blocks"),
    ],
)
def test_what_cannot_run_does_not_start(line, settings, complaint):
    with pytest.raises(Crash, match=complaint):
        cache(line, **settings)


def test_sizes_take_kubernetes_quantities_and_other_variables_are_ignored():
    environment = {"SIMULATED_WEIGHTS_BYTES": "1.5Gi", "SIMULATED_GPU_MEMORY_BYTES": "24G", "A": ""}
    expected = Settings(weights_bytes=3 * 2**29, gpu_memory_bytes=24 * 10**9)
    assert read_settings(environment) == expected


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("SIMULATED_WEIGHTS_BYTES", "heavy", "such as 15.3Gi"),
        ("SIMULATED_TOKENS_PER_SECOND", "0", "above zero"),
        ("SIMULATED_STARTUP_SECONDS", "-1", "not negative"),
        ("SIMULATED_ENGINE_VERSION", "latest", "such as 0.33.0"),
        ("SIMULATED_WEIGHTS", "1Gi", "choose from .*SIMULATED_WEIGHTS_BYTES"),
    ],
)
def test_a_bad_variable_is_named_with_its_fix(name, text, complaint):
    with pytest.raises(SettingsError, match=f"{name} is .*{complaint}"):
        read_settings({name: text})


def test_the_readme_lists_every_variable_with_its_default():
    rows = re.findall(r"^\| `(SIMULATED_\w+)` \| `?(.*?)`? ?\|", read(IMAGE / "README.md"), re.M)
    assert dict(rows).keys() == VARIABLES.keys()
    assert read_settings(dict(rows)) == Settings()


def test_the_image_pins_the_versions_that_the_tests_run():
    pins = read(IMAGE / "requirements.txt").splitlines()
    assert set(pins) <= set(read(ROOT / "requirements" / "runtime.txt").splitlines())


def read(path):
    return path.read_text(encoding="utf-8")
