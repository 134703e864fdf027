"""An engine small enough to fill in a test."""

from dataclasses import replace

from ullage.simulation.engine_spec import CacheCost, SimulatedEngineSpec, StepCost

_SPEC = SimulatedEngineSpec(
    max_model_len=4000,
    max_num_seqs=16,
    max_num_batched_tokens=700,
    cache_bytes=60_000,
    cache_tokens=6000,
    cost=CacheCost(10),
    speed=StepCost(0.01, 1e-7, 1e-4, 1e-9),
)


def small_engine(**changes):
    return replace(_SPEC, **changes)
