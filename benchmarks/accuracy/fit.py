"""Fits the planner's calibration to start-ups. It never looks at the constants that ship."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest.mock import patch

from scipy.optimize import least_squares

from accuracy.startups import Startup
from ullage.api.units import GIB
from ullage.sizing import calibration
from ullage.sizing.calibration import Calibration
from ullage.sizing.items import model_footprint
from ullage.sizing.model import Model
from ullage.sizing.runtime import ProfileRun, attention_workspace_bytes, graphs, graphs_are_profiled
from ullage.sizing.workload import Workload
from ullage.vllm.extra_args import check_extra_args
from ullage.vllm.rules import BatchLimits
from ullage.vllm.versions import EngineVersion


@dataclass(frozen=True)
class Prior:
    value: float
    spread: float


# What can be said without any start-up. A constant that no row informs stays at its prior.
PRIORS = {
    # The logits, and the sort's values and 64-bit indices, each in a double buffer.
    "sort_copies": Prior(7.0, 3.0),
    # Whatever the source does not size starts from nothing, and each scale from one.
    "library_gib": Prior(0.0, 0.25),
    # PyTorch gives cuBLAS 32 MiB on Hopper.
    "hopper_library_gib": Prior(32 / 1024, 0.25),
    "graph_profiling_gib": Prior(0.0, 0.25),
    "allocator_gib": Prior(0.0, 0.25),
    "all_reduce_gib": Prior(0.0, 1.0),
    "multicast_gib": Prior(0.0, 1.0),
    # FlashInfer's four buffers, each with 64 MiB for either of two GPUs.
    "fused_all_reduce_gib": Prior(4 * 2 * 64 / 1024, 1.0),
    # An MLP's tensors for 512 tokens, at a width of 16,384.
    "graph_pool_gib": Prior(3 * 512 * 16384 * 2 / GIB, 0.25),
    # About ten kernels a layer, each with up to 4 KiB of arguments.
    "graph_layer_mib": Prior(10 * 4 / 1024, 0.25),
    "hopper_graph_scale": Prior(1.0, 1.0),
    "expert_graph_scale": Prior(1.0, 1.0),
}
# Errors well beyond the tolerance lose their pull, so that a cause which a log does not show
# cannot bend the constants. It narrows by steps, since at first every row is far off.
_TOLERANCES_GIB = (1.0, 0.3, 0.1)
_DECIMALS = 2
_TODAYS_GRAPHS_SINCE = EngineVersion(0, 11, 1)


@dataclass(frozen=True)
class _Measurement:
    run: ProfileRun
    runtime_gib: float | None
    graphs_gib: float | None

    def errors_gib(self) -> Iterator[float]:
        run = self.run
        if self.runtime_gib is not None:
            taken = model_footprint(run)
            yield (taken.inside_bytes - taken.part_bytes("weights")) / GIB - self.runtime_gib
        if self.graphs_gib is not None:
            captured_bytes = graphs(run).expected_bytes + attention_workspace_bytes(run)
            yield captured_bytes / GIB - self.graphs_gib


def planning_with(constants: Calibration) -> AbstractContextManager[object]:
    return patch.object(calibration, "FITTED", constants)


def fit(startups: Sequence[Startup]) -> Calibration:
    """The likeliest constants under the priors and Cauchy errors, in the cache and in graphs."""
    # Rows that repeat a measurement add no knowledge.
    measurements = list({_key(each): each for each in map(_measurement, startups)}.values())

    def residuals(values: Iterable[float], /, tolerance_gib: float) -> list[float]:
        trial = Calibration(**dict(zip(PRIORS, map(float, values), strict=True)))
        with planning_with(trial):
            errors = [error for each in measurements for error in each.errors_gib()]
        pulls = [(v - p.value) / p.spread for v, p in zip(values, PRIORS.values(), strict=True)]
        return [*(_cauchy(error / tolerance_gib) for error in errors), *pulls]

    # Bytes are whole numbers, so a relative step must be large and start from above zero.
    values = [prior.value + prior.spread / 100 for prior in PRIORS.values()]
    for tolerance_gib in _TOLERANCES_GIB:
        values = least_squares(
            residuals,
            values,
            args=(tolerance_gib,),
            bounds=(0, math.inf),
            diff_step=[1e-3] * len(values),
            ftol=1e-6,
        ).x.tolist()
    return Calibration(**{n: round(v, _DECIMALS) for n, v in zip(PRIORS, values, strict=True)})


def _cauchy(error: float) -> float:
    """Squared, this is the Cauchy loss."""
    return math.copysign(math.sqrt(2 * math.log1p(error * error)), error)


def _key(measurement: _Measurement) -> tuple[object, ...]:
    run = measurement.run
    setting = (run.shape.model_dump_json(), run.workload.version, run.pool.product, run.gpus)
    return (*setting, run.batch, round(measurement.runtime_gib or 0, 1))


def _measurement(startup: Startup) -> _Measurement:
    row, spec = startup.row, startup.declaration()
    workload = Workload.of(spec, startup.version, check_extra_args(spec.engine))
    assert workload.pinned_sequences
    assert workload.pinned_batch_tokens
    batch = BatchLimits(workload.pinned_sequences, workload.pinned_batch_tokens)
    model = Model.of(spec.model, startup.facts)
    run = ProfileRun(model, workload, startup.pool, row.tensor_parallel, batch)

    requested_gib = startup.pool.device_memory_bytes * row.gpu_memory_utilization / GIB
    runtime_gib = requested_gib - row.observed.weights_gib - row.observed.kv_gib
    # The planner describes a cold start, within the utilization that was asked for.
    is_comparable = row.compile_cache != "warm" and not workload.rules.sizes_after_warmup
    # Graphs matter most where vLLM estimates them, and earlier versions captured other kinds.
    # After the newer runner's trial the logged figure is about half of what was counted.
    shows_graphs = startup.version >= _TODAYS_GRAPHS_SINCE and not (
        run.on_new_runner and graphs_are_profiled(run)
    )
    graphs_gib = row.observed.cuda_graph_gib
    return _Measurement(
        run, runtime_gib if is_comparable else None, graphs_gib if shows_graphs else None
    )
