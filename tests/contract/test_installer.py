"""The parts of the real vLLM installer that need no download."""

import os
import platform
import runpy

import pytest

from real_vllm import ensure_vllm, kernels, patches
from real_vllm.packages import site_packages
from real_vllm.steps import once
from testbed.errors import TestbedError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ULLAGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ULLAGE_VLLM_EXECUTABLE", raising=False)
    monkeypatch.delenv("ULLAGE_VLLM_VERSION", raising=False)


@pytest.fixture
def ready(tmp_path, monkeypatch):
    """Makes a `vllm` that notes the device of each call in the file `calls`."""

    def make(version):
        executable = tmp_path / "vllm"
        executable.write_text(
            '#!/bin/sh\necho "$VLLM_TARGET_DEVICE" >> "${0%/*}/calls"\n'
            f"echo 'INFO 12.1.3 starting'\necho {version}+cpu\n"
        )
        executable.chmod(0o755)
        monkeypatch.setenv("ULLAGE_VLLM_EXECUTABLE", str(executable))
        return executable

    return make


def test_a_ready_executable_is_asked_for_its_version_once_and_as_a_cpu_engine(ready, tmp_path):
    executable = ready("0.35.0")
    for found in (ensure_vllm(), ensure_vllm("0.35.0")):
        assert (found.version, found.executable, found.root) == ("0.35.0", executable, None)
    assert (tmp_path / "calls").read_text() == "cpu\n"


@pytest.mark.parametrize(
    ("printed", "asked", "complaint"),
    [("0.35.0", "0.33.0", "0.33.0 was asked for"), ("0.17.0", "", "not on '0.17.0'")],
)
def test_a_ready_executable_of_the_wrong_version_is_refused(
    ready, monkeypatch, printed, asked, complaint
):
    ready(printed)
    monkeypatch.setenv("ULLAGE_VLLM_VERSION", asked)
    with pytest.raises(TestbedError, match=complaint):
        ensure_vllm()


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("ULLAGE_VLLM_EXECUTABLE", "/no/such/vllm", "not an executable"),
        ("ULLAGE_VLLM_VERSION", "../latest", "run on vLLM 0.33.0 and"),
        ("ULLAGE_VLLM_VERSION", "0.17.0", "run on vLLM 0.33.0 and"),
    ],
)
def test_a_bad_setting_is_named_before_any_download(name, value, complaint, monkeypatch, tmp_path):
    monkeypatch.setenv(name, value)
    with pytest.raises(TestbedError, match=complaint):
        ensure_vllm()
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other hosts are refused earlier")
def test_a_missing_compiler_is_reported_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TestbedError, match=r"install g\+\+|use a Linux"):
        ensure_vllm("0.33.0")
    assert not (tmp_path / "cache" / "vllm" / "downloads").exists()


def test_a_failed_step_runs_again_and_a_finished_one_does_not(tmp_path):
    marker, runs = tmp_path / "step.done", []
    with pytest.raises(ZeroDivisionError):
        once(marker, "step", lambda: 1 / 0)
    for attempt in (2, 3):
        once(marker, "step", lambda attempt=attempt: runs.append(attempt))
    assert runs == [2]


@pytest.mark.parametrize("read", [kernels.portable_sources, kernels.without_onednn])
def test_sources_of_an_unknown_layout_are_refused(read):
    with pytest.raises(TestbedError, match="Pick another version"):
        read("")


def test_wider_instructions_are_hidden_without_touching_the_download_cache(tmp_path):
    names = ["_is_avx512_supported", "_is_avx512_bf16_supported", "_is_amx_tile_supported"]
    original = "".join(f"def {name}(): return True\n" for name in names)
    downloaded = tmp_path / "downloaded.py"
    downloaded.write_text(original)
    module = site_packages(tmp_path) / "torch" / "cpu" / "__init__.py"
    module.parent.mkdir(parents=True)
    os.link(downloaded, module)
    patches.hide_wider_instructions(tmp_path)
    assert [runpy.run_path(str(module))[name]() for name in names] == [False] * 3
    assert downloaded.read_text() == original
