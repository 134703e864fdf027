"""The replicas that the cache in use and the running requests need."""

from collections.abc import Iterator

from ullage.api.scaling import AutoscalingSpec
from ullage.api.units import counted
from ullage.scaling.need import (
    LASTING_SECONDS,
    SLOW_GAUGE_SECONDS,
    Need,
    count_for,
    is_easing,
    queue_words,
)
from ullage.scaling.samples import Recent
from ullage.scaling.signals import Signals


def needs_by_gauges(
    spec: AutoscalingSpec, signals: Signals, recent: Recent, has_rates: bool
) -> Iterator[Need]:
    samples = recent.last(SLOW_GAUGE_SECONDS if has_rates else LASTING_SECONDS)
    loads = signals.loads
    reporting = counted(len(loads), "replica")
    occupancy = signals.kv_occupancy
    caches = min(sample.caches for sample in samples)
    replicas = count_for(signals, caches / spec.target_kv_occupancy, "KVCache")
    if is_easing(recent.last(SLOW_GAUGE_SECONDS)):
        # Caches are full while a backlog is worked off, and that is no call for more.
        replicas = min(replicas, len(loads))
    yield Need(
        replicas,
        "KVOccupancy",
        f"KV occupancy is {occupancy:.0%} on {reporting} (target {spec.target_kv_occupancy:.0%})",
        "KVCache",
    )
    # A queue reads zero as soon as capacity suffices, so the running requests keep their slots.
    slots = signals.new_capacity.max_num_seqs + spec.target_queue_depth
    replicas = count_for(signals, min(sample.running for sample in samples) / slots, "Slots")
    yield Need(min(replicas, len(loads)), "QueueDepth", queue_words(spec, recent), "Slots")
