"""The sampler as a pod runs it: its source alone, in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from gpu_suite import sampler
from gpu_suite.nvml_stand_in import Device, StandInDriver
from gpu_suite.samples import read_samples
from gpu_suite.startup import read_cache_tokens

RECORDED = Path(__file__).parents[1] / "contract/recordings/0.33.0/metrics-under-load.txt"


def take_samples(folder, page=RECORDED, flags=(), **variables):
    source = Path(sampler.__file__).read_text()
    command = [sys.executable, *flags, "-c", source, page.as_uri(), "2", "0"]
    env = {"PYTHONPATH": str(folder), **variables}
    return read_samples(subprocess.check_output(command, env=env, cwd=folder, text=True))


@pytest.mark.integration
def test_each_sample_pairs_every_gpus_free_memory_with_the_engines_load(tmp_path):
    driver = StandInDriver(tmp_path)
    driver.install()
    driver.show(Device(free_bytes=2**33), Device(free_bytes=7))
    first, second = take_samples(tmp_path, **driver.environment)
    assert first.free_bytes == second.free_bytes == (2**33, 7)
    assert first.at_full_load
    assert read_cache_tokens(first.metrics) == 768


@pytest.mark.parametrize(("in_vllm", "error"), [(True, "NVMLError"), (False, "ModuleNotFound")])
def test_vllms_copy_of_the_binding_is_found_and_failures_are_recorded(tmp_path, in_vllm, error):
    if in_vllm:
        copy = tmp_path / "vllm" / "third_party" / "pynvml.py"
        copy.parent.mkdir(parents=True)
        # Another library name, so that a machine with a driver fails like any other.
        copy.write_text(Path(pynvml.__file__).read_text().replace("libnvidia-ml.so", "libnone.so"))
        (tmp_path / "vllm" / "__init__.py").write_text("raise SystemExit('vllm was imported')")
    sample, _ = take_samples(tmp_path, tmp_path / "no-page", flags=["-S"])
    assert sample.nvml_error.startswith(error)
    assert (sample.free_bytes, sample.load) == ((), None)
