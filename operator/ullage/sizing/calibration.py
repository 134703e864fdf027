"""The few runtime figures that vLLM's source cannot tell. `make bench-accuracy` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Constants of the runtime model that are fitted to start-ups on real GPUs."""

    sort_copies: float
    """Float32 copies of the logits at the peak of a sampler that sorts them."""
    library_gib: float
    """Kernels and workspaces that CUDA's libraries load in the first step."""
    hopper_library_gib: float
    """What they take beyond that on Hopper and data-centre Blackwell."""
    graph_profiling_gib: float
    """What the driver keeps of trial graphs."""
    allocator_gib: float
    """The runner's small buffers and the allocator's rounding, where vLLM counts them."""
    all_reduce_gib: float
    """Buffers of tensor parallelism on any GPU."""
    multicast_gib: float
    """What they take beyond that on GPUs made for NVLink switches."""
    fused_all_reduce_gib: float
    """And beyond that, where all-reduce is fused with the norm."""
    graph_pool_gib: float
    """The memory in which CUDA graphs run."""
    graph_layer_mib: float
    """One layer of one CUDA graph."""
    hopper_graph_scale: float
    """Graphs on Hopper and data-centre Blackwell, relative to other GPUs."""
    expert_graph_scale: float
    """A layer with experts, relative to a dense one."""


FITTED = Calibration(
    sort_copies=9.0,
    library_gib=0.02,
    hopper_library_gib=0.15,
    graph_profiling_gib=0.11,
    allocator_gib=0.05,
    all_reduce_gib=0.0,
    multicast_gib=0.45,
    fused_all_reduce_gib=1.42,
    graph_pool_gib=0.17,
    graph_layer_mib=0.11,
    hopper_graph_scale=1.66,
    expert_graph_scale=1.33,
)
