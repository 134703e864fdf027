"""The two edits that let the installed packages run on the kernels built here.

Both choose among vLLM's own ways of computing. The server and the scheduler are untouched.
"""

from pathlib import Path

from real_vllm.packages import site_packages

_AVX2_ONLY = """
# Added by Ullage's installer: this environment holds vLLM's AVX2 kernels only.
_is_avx512_supported = _is_avx512_bf16_supported = _is_amx_tile_supported = lambda: False
"""
_WITHOUT_TRITON = {
    'raise RuntimeError("vLLM on x86 CPUs requires Triton (triton-cpu).")': "pass",
    "not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86": "not HAS_TRITON",
}


def hide_wider_instructions(prefix: Path) -> None:
    """Make every host look like an AVX2 one to vLLM.

    On AVX-512 hosts vLLM imports `_C` or `_C_AVX512` instead. A copy under those names is not
    enough: with AMX it also calls attention and matrix kernels that an AVX2 build lacks.
    """
    module = site_packages(prefix) / "torch" / "cpu" / "__init__.py"
    _rewrite(module, module.read_text().removesuffix(_AVX2_ONLY) + _AVX2_ONLY)


def allow_running_without_triton(prefix: Path) -> None:
    """Give x86 the model runner that other CPUs get.

    vLLM 0.35 wants triton-cpu on x86, which is not on the package index.
    """
    module = site_packages(prefix) / "vllm" / "platforms" / "cpu.py"
    text = module.read_text()
    for old, new in _WITHOUT_TRITON.items():
        text = text.replace(old, new)
    _rewrite(module, text)


def _rewrite(module: Path, text: str) -> None:
    """Never write in place: the file is a hard link into uv's cache."""
    draft = module.with_suffix(".new")
    draft.write_text(text)
    draft.replace(module)
