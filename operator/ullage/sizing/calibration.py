"""The few runtime figures that vLLM's source cannot tell. `make bench-accuracy` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Constants of the runtime model that are fitted to start-ups on real GPUs."""

    sort_copies: float = 9.0
    """Float32 copies of the logits at the peak of a sampler that sorts them."""
    library_gib: float = 0.02
    """Kernels and workspaces that CUDA's libraries load in the first step."""
    hopper_library_gib: float = 0.15
    """What they take beyond that on Hopper and data-centre Blackwell."""
    graph_profiling_gib: float = 0.11
    """What the driver keeps of trial graphs."""
    allocator_gib: float = 0.05
    """The runner's small buffers and the allocator's rounding, where vLLM counts them."""
    all_reduce_gib: float = 0.0
    """Buffers of tensor parallelism on any GPU."""
    multicast_gib: float = 0.45
    """What they take beyond that on GPUs made for NVLink switches."""
    fused_all_reduce_gib: float = 1.42
    """And beyond that, where all-reduce is fused with the norm."""
    graph_pool_gib: float = 0.17
    """The memory in which CUDA graphs run."""
    graph_layer_mib: float = 0.11
    """One layer of one CUDA graph."""
    hopper_graph_scale: float = 1.66
    """Graphs on Hopper and data-centre Blackwell, relative to other GPUs."""
    expert_graph_scale: float = 1.33
    """A layer with experts, relative to a dense one."""


FITTED = Calibration()
