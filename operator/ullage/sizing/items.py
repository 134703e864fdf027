"""The named items that take GPU memory before the KV cache gets the rest.

To count something new, add an Item to `_model_items`. The verdict, the seats, the flags, the levers
and the published budget all follow from that list. docs/benchmarks/accuracy.md gives each basis.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ullage.api.pool import GpuPool
from ullage.api.units import GIB
from ullage.sizing import calibration
from ullage.sizing.runtime import (
    Estimate,
    ProfileRun,
    attention_workspace_bytes,
    graphs,
    graphs_are_profiled,
    is_hopper_class,
    kept_workspace,
    peak,
)
from ullage.sizing.speed import offloaded_bytes
from ullage.sizing.workload import Workload
from ullage.vllm.rules import measurement_gap
from ullage.vllm.versions import EngineVersion

_CUDA_CONTEXT_BYTES = 0.52 * GIB
_NCCL_START_BYTES = 0.5 * GIB
_ACTIVATIONS = "activations"

# Drivers, and cards of one name, differ by this much.
_HOST_UNCERTAINTY_BYTES = 0.25 * GIB
# Communication buffers depend on the links between the GPUs, which no label tells.
_LINK_UNCERTAINTY_BYTES_PER_DOUBLING = 0.25 * GIB
_LINK_UNCERTAINTY_SHARE = 0.15
_UNMEASURED_LINK_UNCERTAINTY_SHARE = 0.5
LINKS_UNMEASURED_SINCE = EngineVersion(0, 20)
# State layers tune their kernels while vLLM profiles, and load many of them.
_STATE_KERNEL_UNCERTAINTY_BYTES = 0.3 * GIB
_UNMEASURED_UNCERTAINTY_BYTES = 0.2 * GIB
_UNMEASURED_UNCERTAINTY_SHARE = 0.1


class Item(NamedTuple):
    """One cause of memory use on one GPU. Its name is published in `budget.items`."""

    name: str
    part: Literal["weights", "runtime"]
    size_bytes: float
    uncertainty_bytes: float = 0.0
    """How much larger it may turn out. This lowers the low bound of the cache."""
    inside: bool = True
    """Whether vLLM counts it against gpu-memory-utilization. If not, Ullage lowers that flag."""


def _model_items(run: ProfileRun) -> list[Item]:
    fitted, rules, model, gpus = calibration.FITTED, run.workload.rules, run.model, run.gpus
    encoder_bytes, rotary_bytes = model.encoder_bytes(gpus), model.rotary_bytes
    on_gpu_bytes = model.weights_bytes(gpus) - offloaded_bytes(model, run.workload, gpus)
    decoder_bytes = on_gpu_bytes - encoder_bytes - rotary_bytes
    step, workspace_bytes = peak(run), attention_workspace_bytes(run)
    estimates_graphs = rules.graphs_in_budget and graphs_are_profiled(run)
    counts_graphs = rules.sizes_after_warmup or estimates_graphs
    # A batch of hidden states, and the newer runner's count of each token in each sequence.
    buffers_bytes = run.hidden_state_bytes + run.on_new_runner * run.logits_bytes
    items = [
        Item("model weights", "weights", decoder_bytes, model.uncertainty_bytes(gpus)),
        Item("vision encoder", "weights", encoder_bytes),
        Item("rotary tables", "weights", rotary_bytes),
        Item(_ACTIVATIONS, "runtime", *step),
        Item("expert and indexer workspace", "runtime", *kept_workspace(run)),
        Item("CUDA graphs", "runtime", *graphs(run), inside=counts_graphs),
        Item("attention workspace", "runtime", workspace_bytes, inside=counts_graphs),
        Item("model runner buffers", "runtime", buffers_bytes, inside=rules.counts_runner_buffers),
    ]
    if rules.counts_runner_buffers:
        overhead_bytes = fitted.allocator_gib * GIB
        items.append(Item("allocator overhead", "runtime", overhead_bytes, overhead_bytes))
    elif graphs_are_profiled(run):
        items.append(Item("CUDA graph profiling", "runtime", fitted.graph_profiling_gib * GIB))
    if run.shape.state_layers:
        items.append(Item("state layer kernels", "runtime", 0, _STATE_KERNEL_UNCERTAINTY_BYTES))
    if rules.sizes_after_warmup:
        # When the cache is sized last, the allocator's growth counts, reported at twice the peak.
        items.append(Item("fragmentation", "runtime", 0, step.expected_bytes))
    return items


def _platform_items(workload: Workload, pool: GpuPool, gpus: int) -> list[Item]:
    """What every model costs."""
    fitted, is_hopper = calibration.FITTED, is_hopper_class(pool)
    libraries_gib = fitted.library_gib + is_hopper * fitted.hopper_library_gib
    items = [
        Item("CUDA context", "runtime", _CUDA_CONTEXT_BYTES, inside=False),
        Item("CUDA libraries", "runtime", libraries_gib * GIB),
    ]
    if gpus > 1:
        # NCCL comes near its allowance only where it can multicast.
        counts_nccl = workload.rules.counts_nccl_start and is_hopper
        items.append(Item("NCCL", "runtime", _NCCL_START_BYTES, inside=counts_nccl))
        items.append(Item("communication buffers", "runtime", *_links(workload, pool, gpus)))
    return items


def _links(workload: Workload, pool: GpuPool, gpus: int) -> Estimate:
    fitted = calibration.FITTED
    size_gib = most_gib = fitted.all_reduce_gib
    if is_hopper_class(pool):
        size_gib += fitted.multicast_gib
        # Some hosts took nearly as much before all-reduce was fused.
        most_gib = size_gib + fitted.fused_all_reduce_gib
        if workload.rules.fused_all_reduce:
            size_gib = most_gib
    is_measured = workload.version < LINKS_UNMEASURED_SINCE
    share = _LINK_UNCERTAINTY_SHARE if is_measured else _UNMEASURED_LINK_UNCERTAINTY_SHARE
    wiring_bytes = _LINK_UNCERTAINTY_BYTES_PER_DOUBLING * math.log2(gpus)
    return Estimate(size_gib * GIB, (most_gib - size_gib + share * size_gib) * GIB + wiring_bytes)


@dataclass(frozen=True)
class Footprint:
    """All that one GPU holds beside the KV cache and the reserve, in whole bytes."""

    items: list[Item]
    uncertainty_bytes: int
    """How much larger `inside_bytes` may turn out."""

    @property
    def inside_bytes(self) -> int:
        return int(sum(item.size_bytes for item in self.items if item.inside))

    @property
    def outside_bytes(self) -> int:
        return int(sum(item.size_bytes for item in self.items if not item.inside))

    @property
    def peak_bytes(self) -> int:
        """What a step takes and gives back."""
        return int(sum(item.size_bytes for item in self.items if item.name == _ACTIVATIONS))

    def part_bytes(self, part: str) -> int:
        return int(sum(item.size_bytes for item in self.items if item.part == part))


def model_footprint(run: ProfileRun) -> Footprint:
    items = _model_items(run) + _platform_items(run.workload, run.pool, run.gpus)
    runtime = [item for item in items if item.part == "runtime" and item.inside]
    # Independent causes are seldom at their worst together, so these add in squares.
    margin_bytes = _HOST_UNCERTAINTY_BYTES + math.hypot(*(i.uncertainty_bytes for i in runtime))
    if measurement_gap(run.workload.version, run.pool):
        share_bytes = _UNMEASURED_UNCERTAINTY_SHARE * sum(item.size_bytes for item in runtime)
        margin_bytes += _UNMEASURED_UNCERTAINTY_BYTES + share_bytes
    margin_bytes += sum(item.uncertainty_bytes for item in items if item.part == "weights")
    return Footprint(_in_whole_bytes(items), int(margin_bytes))


def unknown_model_footprint(workload: Workload, pool: GpuPool, gpus: int) -> Footprint:
    """The least that any model takes."""
    graphs_bytes = 0 if workload.eager else calibration.FITTED.graph_pool_gib * GIB
    least_graphs = Item("CUDA graphs", "runtime", graphs_bytes, inside=False)
    return Footprint(_in_whole_bytes([*_platform_items(workload, pool, gpus), least_graphs]), 0)


def _in_whole_bytes(items: list[Item]) -> list[Item]:
    """Fractions carry over to the next item, so that splitting an item changes no sum."""
    totals: dict[tuple[str, bool], float] = defaultdict(float)
    whole = []
    for name, part, size_bytes, uncertainty, inside in items:
        before = int(totals[part, inside])
        totals[part, inside] += size_bytes
        whole.append(Item(name, part, int(totals[part, inside]) - before, uncertainty, inside))
    return whole
