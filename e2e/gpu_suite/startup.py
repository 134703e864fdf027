"""What vLLM says that it got: its start-up log and its cache_config_info metric."""

import re
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

_GIB = r"(\d+(?:\.\d+)?) ?GiB"

# For each figure, its wordings. The first that occurs in the log counts.
_WEIGHTS = (rf"Model loading took {_GIB}",)
_KV_CACHE = (
    # From 0.34 the cache is sized after warm-up, and the "available" figure is provisional.
    rf"Extended KV cache to \d+ blocks \({_GIB}\)",
    rf"Memory after warmup: .* KV cache blocks \({_GIB}\)",
    rf"reserved {_GIB} memory for KV Cache",
    rf"Available KV cache memory: {_GIB}",
)
_KV_TOKENS = (r"KV cache size: ([\d,]+) tokens",)
_CONCURRENCY = (r"Maximum concurrency for [\d,]+ tokens per request: (\d+(?:\.\d+)?)x",)
_ACTIVATION = (rf"{_GIB} for peak activation", rf"torch peak memory increase: {_GIB}")
_NON_TORCH = (rf"{_GIB} for non-torch memory", rf"non-torch forward increase memory: {_GIB}")
_GRAPHS = (rf"Graph capturing finished in \d+ secs, took {_GIB}",)


@dataclass(frozen=True)
class Observed:
    """Memory is for one GPU. Where several GPUs log a figure, it is the worst one's."""

    weights_gib: float | None
    kv_gib: float | None
    kv_tokens: int | None
    max_concurrency: float | None
    activation_gib: float | None
    non_torch_gib: float | None
    cuda_graph_gib: float | None


@dataclass(frozen=True)
class Startup:
    """None stands for what the log does not show."""

    simulated: bool
    engine_version: str | None
    dtype: str | None
    quantization: str | None
    kv_cache_dtype: str | None
    enforce_eager: bool | None
    observed: Observed


def read_startup(log: str) -> Startup:
    config = _first(r"LLM engine \(\S+\) with config: (.*)", log) or ""
    quantization = _first(r"\bquantization=([\w-]+)", config)
    eager = _first(r"\benforce_eager=(True|False)", config)
    kv_tokens = min(_figures(_KV_TOKENS, log), default=None)
    return Startup(
        simulated="This engine is simulated" in log,
        engine_version=_first(r"(?:LLM engine \(v|vLLM API server version )(\d[\w.+]*)", log),
        dtype=_first(r"\bdtype=torch\.(\w+)", config),
        quantization=quantization and quantization.lower(),
        kv_cache_dtype=_first(r"\bkv_cache_dtype=(\w+)", config),
        enforce_eager=None if eager is None else eager == "True",
        observed=Observed(
            weights_gib=max(_figures(_WEIGHTS, log), default=None),
            kv_gib=min(_figures(_KV_CACHE, log), default=None),
            kv_tokens=None if kv_tokens is None else int(kv_tokens),
            max_concurrency=min(_figures(_CONCURRENCY, log), default=None),
            activation_gib=max(_figures(_ACTIVATION, log), default=None),
            non_torch_gib=max(_figures(_NON_TORCH, log), default=None),
            cuda_graph_gib=max(_figures(_GRAPHS, log), default=None),
        ),
    )


def read_cache_tokens(metrics_page: str) -> int | None:
    """Before 0.24 there are only blocks, which overstate a model with mixed layer types."""
    for family in text_string_to_metric_families(metrics_page):
        if family.name == "vllm:cache_config_info" and family.samples:
            known = {k: int(v) for k, v in family.samples[0].labels.items() if v.isdecimal()}
            in_blocks = known.get("num_gpu_blocks", 0) * known.get("block_size", 0)
            return known.get("kv_cache_size_tokens") or in_blocks or None
    return None


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None


def _figures(wordings: tuple[str, ...], log: str) -> list[float]:
    found: list[str] = next(filter(None, (re.findall(wording, log) for wording in wordings)), [])
    return [float(figure.replace(",", "")) for figure in found]
