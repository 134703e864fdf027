"""Log lines with vLLM's prefixes and the phrases that tools look for."""

import os
import sys
import time
from http import HTTPStatus

from simulated_engine.flags import Flags
from simulated_engine.memory import Cache
from simulated_engine.settings import GIB, Settings


def info(message: str, process: str = "APIServer") -> None:
    _write(process, f"INFO {time.strftime('%m-%d %H:%M:%S')} [engine.py:1] {message}")


def fatal(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def access(peer: str | None, method: str, path: str, status: int) -> None:
    request = f'"{method} {path} HTTP/1.1"'
    _write("APIServer", f"INFO:     {peer} - {request} {status} {HTTPStatus(status).phrase}")


def loading(flags: Flags, settings: Settings) -> None:
    info("This engine is simulated: it has no GPU and no model, and its figures are invented.")
    info(f"vLLM API server version {settings.engine_version}")
    info(f"Using max model len {flags.max_model_len}")
    info(f"Chunked prefill is enabled with max_num_batched_tokens={flags.max_num_batched_tokens}.")
    info(f"Starting to load model {flags.model}...", "EngineCore")


def loaded(cache: Cache, settings: Settings) -> None:
    took = f"{settings.startup_seconds:.2f}"
    size = f"GPU KV cache size: {cache.tokens:,} tokens"
    concurrency = (
        f"Maximum concurrency for {cache.max_model_len:,} tokens per request: "
        f"{cache.concurrency:.2f}x"
    )
    lines = [
        f"Model loading took {cache.weights_bytes / GIB:.2f} GiB memory and {took} seconds",
        f"Available KV cache memory: {cache.available_bytes / GIB:.2f} GiB",
        *([f"{size}, {concurrency}"] if settings.release >= (0, 28) else [size, concurrency]),
    ]
    if cache.graph_bytes:
        lines.append(f"Graph capturing finished in 0 secs, took {cache.graph_bytes / GIB:.2f} GiB")
    lines.append(f"init engine (profile, create kv cache, warmup model) took {took} s")
    for line in lines:
        info(line, "EngineCore")


def _write(process: str, line: str) -> None:
    print(f"({process} pid={os.getpid()}) {line}", flush=True)
