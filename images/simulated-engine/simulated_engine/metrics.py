"""The part of vLLM's /metrics page that describes load, under the played release's names."""

from collections.abc import Callable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from simulated_engine.flags import Flags
from simulated_engine.memory import Cache
from simulated_engine.settings import Release

# fmt: off
_FIRST_TOKEN_BUCKETS = (
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40,
    80, 160, 640, 2560,
)
_TOKEN_GAP_BUCKETS = (
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80,
)
_REQUEST_BUCKETS = (
    0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680,
)
# fmt: on
_FINISH_REASONS = ("stop", "length", "abort", "error", "repetition")
_HELP = "Simulated."


class Metrics:
    def __init__(self, flags: Flags, cache: Cache, release: Release) -> None:
        self._registry = CollectorRegistry()
        self._release = release
        self._labels = {"engine": "0", "model_name": flags.served_model_name[0]}
        steps = (first * 10**power for power in range(8) for first in (1, 2, 5))
        token_buckets = [tokens for tokens in steps if tokens <= cache.max_model_len]

        self.preemptions = self._counter("num_preemptions")
        self.prompt_tokens = self._counter("prompt_tokens")
        self.generation_tokens = self._counter("generation_tokens")
        self.prefix_cache_queries = self._counter("prefix_cache_queries")
        self.prefix_cache_hits = self._counter("prefix_cache_hits")
        success = Counter(
            "vllm:request_success",
            _HELP,
            [*self._labels, "finished_reason"],
            registry=self._registry,
        )
        self.finished = {
            reason: success.labels(**self._labels, finished_reason=reason)
            for reason in _FINISH_REASONS
        }
        self.first_token_seconds = self._histogram(
            "time_to_first_token_seconds", _FIRST_TOKEN_BUCKETS
        )
        self.token_gap_seconds = self._histogram("inter_token_latency_seconds", _TOKEN_GAP_BUCKETS)
        self.request_seconds = self._histogram("e2e_request_latency_seconds", _REQUEST_BUCKETS)
        self.queue_seconds = self._histogram("request_queue_time_seconds", _REQUEST_BUCKETS)
        self.request_prompt_tokens = self._histogram("request_prompt_tokens", token_buckets)
        self.request_output_tokens = self._histogram("request_generation_tokens", token_buckets)
        self._publish_cache_config(flags, cache)

    def watch_load(
        self,
        running: Callable[[], float],
        waiting: Callable[[], float],
        cache_usage: Callable[[], float],
    ) -> None:
        self._gauge("num_requests_running", self._labels).set_function(running)
        self._gauge("num_requests_waiting", self._labels).set_function(waiting)
        usage = "kv_cache_usage_perc" if self._release >= (0, 12) else "gpu_cache_usage_perc"
        self._gauge(usage, self._labels).set_function(cache_usage)
        if self._release >= (0, 20):
            by_reason = Gauge(
                "vllm:num_requests_waiting_by_reason",
                _HELP,
                [*self._labels, "reason"],
                registry=self._registry,
            )
            by_reason.labels(**self._labels, reason="capacity").set_function(waiting)
            by_reason.labels(**self._labels, reason="deferred").set(0)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def _publish_cache_config(self, flags: Flags, cache: Cache) -> None:
        config = {
            "engine": 0,
            "block_size": cache.block_tokens,
            "cache_dtype": flags.kv_cache_dtype,
            "enable_prefix_caching": flags.enable_prefix_caching,
            "gpu_memory_utilization": flags.gpu_memory_utilization,
            "kv_cache_memory_bytes": flags.kv_cache_memory_bytes,
            "num_gpu_blocks": cache.blocks,
            "num_gpu_blocks_override": flags.num_gpu_blocks_override,
        }
        if self._release >= (0, 24):
            config["kv_cache_size_tokens"] = cache.tokens
            config["kv_cache_max_concurrency"] = cache.concurrency
        self._gauge("cache_config_info", {k: str(v) for k, v in config.items()}).set(1)

    def _gauge(self, name: str, labels: dict[str, str]) -> Gauge:
        return Gauge(f"vllm:{name}", _HELP, labels, registry=self._registry).labels(**labels)

    def _counter(self, name: str) -> Counter:
        counter = Counter(f"vllm:{name}", _HELP, self._labels, registry=self._registry)
        return counter.labels(**self._labels)

    def _histogram(self, name: str, buckets: Sequence[float]) -> Histogram:
        histogram = Histogram(
            f"vllm:{name}", _HELP, self._labels, registry=self._registry, buckets=buckets or [1]
        )
        return histogram.labels(**self._labels)
