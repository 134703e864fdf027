"""Real vLLM on CPU, installed into the cache folder and served on loopback."""

from real_vllm.install import DEFAULT_VERSION, LAUNCHER, Installation, ensure_vllm
from real_vllm.serving import MODEL_ID, SMALL_CACHE_FLAGS, Server, ensure_model, serve

__all__ = [
    "DEFAULT_VERSION",
    "LAUNCHER",
    "MODEL_ID",
    "SMALL_CACHE_FLAGS",
    "Installation",
    "Server",
    "ensure_model",
    "ensure_vllm",
    "serve",
]
