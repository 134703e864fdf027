"""A stand-in for the driver's libnvidia-ml, beneath NVIDIA's real Python binding.

As `sitecustomize.py` on a process's PYTHONPATH it shows one 24 GiB GPU for each figure in
STAND_IN_NVML_FREE_BYTES, which commas separate. The figures follow no engine's use of memory.
"""

import ctypes
import os
from collections.abc import Callable
from types import SimpleNamespace

import pynvml  # type: ignore[import-untyped]

_SUCCESS = 0
_TOTAL_BYTES = 24 * 2**30


def _library(free_bytes: list[int]) -> SimpleNamespace:
    def count(result: int) -> int:
        ctypes.c_uint.from_address(result).value = len(free_bytes)
        return _SUCCESS

    def handle(index: int, result: int) -> int:
        ctypes.c_void_p.from_address(result).value = index + 1  # never a null pointer
        return _SUCCESS

    def memory(device: int, result: int) -> int:
        free = free_bytes[device - 1]
        (ctypes.c_ulonglong * 3).from_address(result)[:] = [_TOTAL_BYTES, free, _TOTAL_BYTES - free]
        return _SUCCESS

    number, pointer = ctypes.c_uint, ctypes.c_void_p
    return SimpleNamespace(
        nvmlInitWithFlags=_c_function(lambda flags: _SUCCESS, number),
        nvmlDeviceGetCount_v2=_c_function(count, pointer),
        nvmlDeviceGetHandleByIndex_v2=_c_function(handle, number, pointer),
        nvmlDeviceGetMemoryInfo=_c_function(memory, pointer, pointer),
    )


def _c_function(body: Callable[..., int], *arguments: type) -> object:
    return ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(body)


if figures := os.environ.get("STAND_IN_NVML_FREE_BYTES"):
    pynvml.nvmlLib = _library([int(figure) for figure in figures.split(",")])
