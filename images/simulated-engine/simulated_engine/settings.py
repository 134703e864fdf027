"""The hardware, model and vLLM release being played, from SIMULATED_* variables."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

GIB = 2**30

Release = tuple[int, int]


class SettingsError(Exception):
    """A SIMULATED_* variable cannot be read."""


@dataclass(frozen=True)
class Settings:
    """The defaults resemble an 8B model in 16 bits on a 24 GB card."""

    engine_version: str = "0.33.0"
    gpu_memory_bytes: int = int(22.03 * GIB)
    weights_bytes: int = int(14.99 * GIB)
    kv_bytes_per_token: int = 128 * 1024
    other_process_bytes: int = 0
    activation_bytes_per_token: int = 96 * 1024
    unprofiled_bytes_per_token: int = 0
    sampler_bytes_per_sequence: int = 1200 * 1024
    graph_bytes: int = GIB // 2
    fragmentation_bytes: int = 0
    host_bytes: int = 0
    startup_seconds: float = 1.0
    startup_error: str = ""
    tokens_per_second: float = 50.0
    prefill_tokens_per_second: float = 10_000.0
    answer_tokens: int = 128
    # These two come from PyTorch's and vLLM's own variables.
    expandable_segments: bool = False
    outlives_core: bool = False

    @property
    def release(self) -> Release:
        major, minor = self.engine_version.split(".")[:2]
        return int(major), int(minor)

    @property
    def allocator_variables(self) -> tuple[str, ...]:
        """Those that the release's PyTorch reads, the one that it advises first."""
        older = "PYTORCH_CUDA_ALLOC_CONF"
        return ("PYTORCH_ALLOC_CONF", older) if self.release >= (0, 17) else (older,)


def parse_size(text: str) -> int:
    """Bytes, or a Kubernetes quantity such as 15.3Gi or 24G."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([kKMGT])(i?))?", text)
    if match is None:
        raise ValueError("give bytes, or a size such as 15.3Gi")
    exponent = "_KMGT".index((match[2] or "_").upper())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** exponent)


def _number(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError("give a number that is not negative")
    return float(text)


def _version(text: str) -> str:
    if not re.fullmatch(r"v?\d+\.\d+(\.\S+)?", text):
        raise ValueError("give a vLLM version such as 0.33.0")
    return text.removeprefix("v")


def _above_zero(parse: Callable[[str], float]) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if (value := parse(text)) <= 0:
            raise ValueError("give a value above zero")
        return value

    return checked


_PARSERS: dict[str, Callable[[str], Any]] = {
    "engine_version": _version,
    "gpu_memory_bytes": _above_zero(parse_size),
    "weights_bytes": parse_size,
    "kv_bytes_per_token": _above_zero(parse_size),
    "other_process_bytes": parse_size,
    "activation_bytes_per_token": parse_size,
    "unprofiled_bytes_per_token": parse_size,
    "sampler_bytes_per_sequence": parse_size,
    "graph_bytes": parse_size,
    "fragmentation_bytes": parse_size,
    "host_bytes": parse_size,
    "startup_seconds": _number,
    "startup_error": str,
    "tokens_per_second": _above_zero(_number),
    "prefill_tokens_per_second": _above_zero(_number),
    "answer_tokens": _above_zero(lambda text: int(_number(text))),
}
VARIABLES = {f"SIMULATED_{field.upper()}": field for field in _PARSERS}


def read_settings(environment: Mapping[str, str]) -> Settings:
    values = {}
    for name, text in environment.items():
        if not name.startswith("SIMULATED_") or not text:
            continue
        if name not in VARIABLES:
            raise SettingsError(f"{name} is not a setting; choose from {', '.join(VARIABLES)}")
        try:
            values[VARIABLES[name]] = _PARSERS[VARIABLES[name]](text)
        except ValueError as error:
            raise SettingsError(f"{name} is {text!r}: {error}") from error
    settings = Settings(**values)
    allocator = ",".join(environment.get(name, "") for name in settings.allocator_variables)
    return replace(
        settings,
        expandable_segments="expandable_segments:True" in allocator,
        outlives_core=environment.get("VLLM_KEEP_ALIVE_ON_ENGINE_DEATH") == "1",
    )
