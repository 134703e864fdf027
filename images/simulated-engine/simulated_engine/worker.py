"""vLLM's start-up and its forward passes, as demands on the simulated GPU.

The sizes are rough on purpose: they are invented, and are no evidence for a plan.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from simulated_engine import log
from simulated_engine.crash import Crash
from simulated_engine.flags import Flags
from simulated_engine.gpu import Gpu, OutOfMemory
from simulated_engine.memory import Cache, CacheTooSmall, size_cache
from simulated_engine.scheduler import Step
from simulated_engine.settings import GIB, Settings
from simulated_engine.stacks import Stack, has_newer_runner, stacks_of

_LAYERS = 32
_WORKSPACE_BYTES = GIB // 4
# What the profile finds, whatever the graphs and the sampler later take.
_GRAPH_ESTIMATE_BYTES = GIB // 2
_PROFILED_BYTES_PER_SEQUENCE = 1200 * 1024
_FIXED_CACHE_UTILIZATION = 0.92


class Worker:
    """One GPU stands for all of a replica's. Each method raises Crash when memory runs out."""

    def __init__(self, flags: Flags, settings: Settings) -> None:
        self._flags = flags
        self._settings = settings
        self._stacks = stacks_of(settings.release)
        self._newer_runner = has_newer_runner(settings.release)
        self._sizes_cache_last = settings.release >= (0, 34) and not flags.kv_cache_memory_bytes
        self._utilization = flags.gpu_memory_utilization or (
            1.0 if self._sizes_cache_last else _FIXED_CACHE_UTILIZATION
        )
        self._gpu = Gpu(settings)
        self._requested_bytes = math.ceil(self._gpu.total_bytes * self._utilization)
        self._free_at_start_bytes = self._gpu.free_bytes

    def open_device(self) -> None:
        checks = self._settings.release >= (0, 10) and not self._sizes_cache_last
        if checks and self._gpu.free_bytes < self._requested_bytes:
            raise Crash(
                f"ValueError: Free memory on device cuda:0 ({_gib(self._gpu.free_bytes)}/"
                f"{_gib(self._gpu.total_bytes)} GiB) on startup is less than desired GPU memory "
                f"utilization ({self._utilization}, {_gib(self._requested_bytes)} GiB). Decrease "
                "GPU memory utilization or reduce GPU memory used by other processes.",
                self._stacks.preflight,
            )
        older = f"Starting to load model {self._flags.model}..."
        _say("Loading model from scratch..." if self._newer_runner else older)

    def start(self) -> Cache:
        self._load_weights()
        peak_bytes = self._profile()
        if self._sizes_cache_last:
            self._warm_up()
            margin_bytes = max(GIB, peak_bytes * 3 // 4)
            room_bytes = min(self._budget_left_bytes, self._gpu.free_bytes - margin_bytes)
            cache = self._make_cache(room_bytes - peak_bytes)
        else:
            estimates = self._settings.release >= (0, 20) and not self._flags.enforce_eager
            set_aside_bytes = peak_bytes + (_GRAPH_ESTIMATE_BYTES if estimates else 0)
            cache = self._make_cache(self._budget_left_bytes - set_aside_bytes)
            self._warm_up()
        took = f"{self._settings.startup_seconds:.2f}"
        _say(f"init engine (profile, create kv cache, warmup model) took {took} s")
        return cache

    def execute(self, step: Step) -> None:
        settings = self._settings
        forward_bytes = sum(step.scheduled.values()) * settings.activation_bytes_per_token
        forward_bytes += step.prefill_tokens * settings.unprofiled_bytes_per_token
        with (
            _inside(self._stacks.forward),
            self._gpu.scratch(forward_bytes, odd_shape=step.prefill_tokens > 0),
        ):
            self._sample(len(step.produced), self._stacks.sampler)

    @property
    def _budget_left_bytes(self) -> int:
        """The CUDA context and other processes were there before, so they do not count."""
        return self._requested_bytes - (self._free_at_start_bytes - self._gpu.free_bytes)

    def _load_weights(self) -> None:
        weights_bytes = self._settings.weights_bytes // self._flags.gpus
        with _inside(self._stacks.weights):
            self._gpu.allocate(weights_bytes, tensors=_LAYERS)
        # Real pages, each written to, so that a container's limit ends the process here.
        staged = b"w" * self._settings.host_bytes
        del staged
        took = f"{self._settings.startup_seconds:.2f}"
        _say(f"Model loading took {_gib(weights_bytes)} GiB memory and {took} seconds")

    def _profile(self) -> int:
        """The most that a step is expected to take."""
        flags, gpu = self._flags, self._gpu
        with _inside(self._stacks.profile_forward):
            gpu.allocate_outside_torch(_WORKSPACE_BYTES)
            before_bytes = gpu.used_bytes
            with (
                gpu.scratch(
                    flags.max_num_batched_tokens * self._settings.activation_bytes_per_token
                ),
                _inside(self._stacks.profile_sampler),
                gpu.scratch(flags.max_num_seqs * _PROFILED_BYTES_PER_SEQUENCE),
            ):
                return gpu.used_bytes - before_bytes

    def _make_cache(self, available_bytes: int) -> Cache:
        if stated_bytes := self._flags.kv_cache_memory_bytes:
            _say(
                f"Initial free memory {_gib(self._free_at_start_bytes)} GiB, reserved "
                f"{_gib(stated_bytes)} GiB memory for KV Cache as specified by "
                "kv_cache_memory_bytes config and skipped memory profiling."
            )
        else:
            _say(f"Available KV cache memory: {_gib(available_bytes)} GiB")
        with _inside(self._stacks.cache_check):
            cache = size_cache(self._flags, self._settings, stated_bytes or available_bytes)
        log.cache_size(cache, self._settings)
        with _inside(self._stacks.cache_tensors):
            self._gpu.allocate(cache.size_bytes, tensors=_LAYERS)
        return cache

    def _warm_up(self) -> None:
        if self._newer_runner:
            self._sample(self._flags.max_num_seqs, self._stacks.warm_up)
            self._capture_graphs()
            return
        self._capture_graphs()
        try:
            self._sample(self._flags.max_num_seqs, self._stacks.warm_up)
        except Crash as crash:
            raise Crash(
                "RuntimeError: CUDA out of memory occurred when warming up sampler with "
                f"{self._flags.max_num_seqs} dummy requests. Please try lowering `max_num_seqs` "
                "or `gpu_memory_utilization` when initializing the engine.",
                crash.stack[:-2],
            ) from crash

    def _capture_graphs(self) -> None:
        if self._flags.enforce_eager:
            return
        log.bare(["Capturing CUDA graphs (PIECEWISE):   0%|          | 0/32"], log.CORE)
        with _inside(self._stacks.graphs):
            self._gpu.allocate(self._settings.graph_bytes, tensors=_LAYERS)
        _say(f"Graph capturing finished in 0 secs, took {_gib(self._settings.graph_bytes)} GiB")

    def _sample(self, sequences: int, stack: Stack) -> None:
        size_bytes = sequences * self._settings.sampler_bytes_per_sequence
        with _inside(stack), self._gpu.scratch(size_bytes):
            pass


@contextmanager
def _inside(stack: Stack) -> Iterator[None]:
    try:
        yield
    except (OutOfMemory, CacheTooSmall) as error:
        raise Crash(str(error), stack) from None


def _say(line: str) -> None:
    log.info(line, log.CORE)


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / GIB:.2f}"
