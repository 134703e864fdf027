"""An estimate of decoding speed. Each step reads the weights and every running request's cache."""

from ullage.api.pool import GpuPool
from ullage.sizing.cache import CacheGeometry
from ullage.sizing.model import Model
from ullage.sizing.workload import Workload

# Round allowances, none of them measured by this project.
BANDWIDTH_EFFICIENCY = 0.75
LAYER_SECONDS = 50e-6
ALL_REDUCE_SECONDS = 15e-6
EAGER_LAYER_SECONDS = 400e-6
HOST_BYTES_PER_SECOND = 20e9

_ALL_REDUCES_A_LAYER = 2


def tokens_per_second(
    model: Model,
    workload: Workload,
    pool: GpuPool,
    gpus: int,
    geometry: CacheGeometry,
    sequences: int,
) -> float | None:
    """What each of `sequences` users gets at the planned length. None without a bandwidth."""
    if pool.bandwidth_bytes_per_second is None:
        return None
    layers = model.shape.layers
    on_host = offloaded_bytes(model, workload, gpus) / model.weights_bytes(gpus)
    weights_bytes = model.read_bytes(gpus, sequences)
    gpu_bytes = weights_bytes * (1 - on_host)
    gpu_bytes += sequences * geometry.read_bytes(workload.planned_tokens)

    seconds = gpu_bytes / (pool.bandwidth_bytes_per_second * BANDWIDTH_EFFICIENCY)
    seconds += weights_bytes * on_host / HOST_BYTES_PER_SECOND + layers * LAYER_SECONDS
    if gpus > 1:
        seconds += layers * _ALL_REDUCES_A_LAYER * ALL_REDUCE_SECONDS
    if workload.eager:
        # Without graphs, Python launches each kernel, and a fast GPU waits for it.
        seconds = max(seconds, layers * EAGER_LAYER_SECONDS)
    return 1 / seconds


def offloaded_bytes(model: Model, workload: Workload, gpus: int) -> int:
    """The weights of one GPU that stay in host memory."""
    return workload.offload_bytes and min(workload.offload_bytes, model.offloadable_bytes(gpus))
