"""vLLM's CPU kernels, compiled with g++ because the published wheels hold only CUDA ones."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from real_vllm.packages import site_packages
from real_vllm.steps import once
from testbed.errors import TestbedError
from testbed.processes import run

_FLAGS = (
    *("-std=gnu++20", "-O2", "-fPIC", "-fopenmp", "-mf16c", "-mavx2", "-w"),
    *("-DVLLM_CPU_EXTENSION", "-DVLLM_STANDALONE_CPU_MRV2", "-DPy_LIMITED_API=3"),
)
_NOT_FOR_X86 = "topk_topp_sampler.cpp"
_ONEDNN_GUARD = re.compile(
    r"^#if defined\(__AVX512F__\) \|\| defined\(__AVX2__\)(?:.*\\\n)*.*$", re.MULTILINE
)


def portable_sources(cmake_text: str) -> list[str]:
    """The files that vLLM builds for every CPU. They need neither oneDNN nor Triton."""
    listing = re.search(r"^set\(VLLM_EXT_SRC\s(.*?)\)", cmake_text, re.DOTALL | re.MULTILINE)
    if listing is None:
        raise _unknown_layout("its build file lists no sources")
    names = re.findall(r'"(\S+\.cpp)"', listing[1])
    return [name for name in names if Path(name).name != _NOT_FOR_X86]


def without_onednn(bindings_text: str) -> str:
    """Without these registrations vLLM falls back to torch's own linear layer."""
    patched, count = _ONEDNN_GUARD.subn("#if 0", bindings_text)
    if count != 1:
        raise _unknown_layout("its oneDNN registrations were not found")
    return patched


def patch_source(source: Path, python: Path) -> None:
    kernels = source / "csrc" / "cpu"
    run([python, "generate_cpu_attn_dispatch.py"], cwd=kernels)
    bindings = kernels / "torch_bindings.cpp"
    bindings.write_text(without_onednn(bindings.read_text()))


def build_kernels(source: Path, prefix: Path, jobs: int) -> None:
    """Compile file by file, so that an interrupted build loses one file at most."""
    torch = site_packages(prefix) / "torch"
    includes = (
        source / "csrc",
        torch / "include",
        torch / "include" / "torch" / "csrc" / "api" / "include",
        prefix / "include",
        *(prefix / "include").glob("python3*"),
    )
    compiler = ["g++", *_FLAGS, *(f"-I{folder}" for folder in includes)]
    header = source / "torch_all.h"
    header.write_text("#include <torch/all.h>\n")
    precompile = partial(run, [*compiler, "-x", "c++-header", header])
    once(header.with_suffix(".done"), "precompiling torch's headers", precompile)

    names = portable_sources((source / "cmake" / "cpu_extension.cmake").read_text())

    def compile_one(number: int, name: str) -> Path:
        output = (source / name).with_suffix(".o")
        command = [*compiler, "-include", str(header), "-c", name, "-o", str(output)]
        description = f"compiling {Path(name).name} ({number} of {len(names)})"
        once(output.with_suffix(".done"), description, partial(run, command, cwd=source))
        return output

    with ThreadPoolExecutor(jobs) as pool:
        objects = list(pool.map(compile_one, range(1, len(names) + 1), names))
    library = site_packages(prefix) / "vllm" / "_C_AVX2.abi3.so"
    link = ["g++", "-shared", "-fopenmp", "-o", str(library), *map(str, objects)]
    search = [f"-L{torch / 'lib'}", f"-L{prefix / 'lib'}"]
    relocatable = "-Wl,-rpath,$ORIGIN/../torch/lib:$ORIGIN/../../.."
    run([*link, *search, relocatable, "-ltorch", "-ltorch_cpu", "-lc10", "-lnuma"])


def _unknown_layout(detail: str) -> TestbedError:
    return TestbedError(
        f"cannot build the CPU kernels of this vLLM version: {detail}. "
        "Pick another version, or set ULLAGE_VLLM_EXECUTABLE to a ready vLLM."
    )
