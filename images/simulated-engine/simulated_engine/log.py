"""Log lines with vLLM's prefixes and the phrases that tools look for."""

import os
import sys
import time
from collections.abc import Iterable
from http import HTTPStatus

from simulated_engine.flags import Flags
from simulated_engine.memory import Cache
from simulated_engine.settings import Settings

CORE = "EngineCore"
_SERVER = "APIServer"


def info(message: str, process: str = _SERVER) -> None:
    bare([f"INFO {_stamp()} {message}"], process)


def errors(lines: Iterable[str], process: str = _SERVER) -> None:
    bare((f"ERROR {_stamp()} {line}" for line in lines), process)


def bare(lines: Iterable[str], process: str = _SERVER) -> None:
    print("\n".join(f"({process} pid={os.getpid()}) {line}" for line in lines), flush=True)


def fatal(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def access(peer: str | None, method: str, path: str, status: int) -> None:
    request = f'"{method} {path} HTTP/1.1"'
    bare([f"INFO:     {peer} - {request} {status} {HTTPStatus(status).phrase}"])


def loading(flags: Flags, settings: Settings) -> None:
    info("This engine is simulated: it has no GPU and no model, and its figures are invented.")
    info(f"vLLM API server version {settings.engine_version}")
    info(
        f"non-default args: {{'gpu_memory_utilization': {flags.gpu_memory_utilization}, "
        f"'max_num_batched_tokens': {flags.max_num_batched_tokens}, "
        f"'max_num_seqs': {flags.max_num_seqs}}}"
    )
    info(f"Using max model len {flags.max_model_len}")
    info(f"Chunked prefill is enabled with max_num_batched_tokens={flags.max_num_batched_tokens}.")
    info(
        f"Initializing a V1 LLM engine (v{settings.engine_version}) with config: "
        f"model={flags.model!r}, max_seq_len={flags.max_model_len}, "
        f"tensor_parallel_size={flags.tensor_parallel_size}, "
        f"enforce_eager={flags.enforce_eager}, kv_cache_dtype={flags.kv_cache_dtype}",
        CORE,
    )


def cache_size(cache: Cache, settings: Settings) -> None:
    size = f"GPU KV cache size: {cache.tokens:,} tokens"
    concurrency = (
        f"Maximum concurrency for {cache.max_model_len:,} tokens per request: "
        f"{cache.concurrency:.2f}x"
    )
    for line in [f"{size}, {concurrency}"] if settings.release >= (0, 28) else [size, concurrency]:
        info(line, CORE)


def _stamp() -> str:
    return f"{time.strftime('%m-%d %H:%M:%S')} [engine.py:1]"
