"""What a user declares about autoscaling, and what the autoscaler reports and remembers."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from ullage.api.base import Declared, Record, at_most
from ullage.api.units import Duration

MOST_REPLICAS = 10_000

Limit = Literal["KVCache", "Slots", "Prefill", "DecodePace"]
Signal = Literal[
    "QueueDepth", "KVOccupancy", "ArrivalRate", "LowDemand", "Wake", "Idle", "NoGpus", "Bounds"
]


class AutoscalingSpec(Declared):
    min_replicas: int = Field(
        1, ge=0, le=MOST_REPLICAS, description="Fewest replicas. With 0 an idle model sleeps."
    )
    max_replicas: int = Field(ge=1, le=MOST_REPLICAS, description="Most replicas.")
    target_kv_occupancy: float = Field(
        0.8,
        alias="targetKVOccupancy",
        ge=0.05,
        le=0.99,
        description="Mean share of the KV cache in use that the replica count aims to stay under.",
    )
    target_queue_depth: int = Field(
        2,
        ge=0,
        le=100_000,
        description="Requests that may wait for each replica. Higher keeps fewer replicas, "
        "since swings and backlogs up to that depth are left to the queue.",
    )
    scale_down_delay: Duration | None = Field(
        None,
        description="How long demand must stay low before replicas go, such as 90s or 5m. "
        "Default: 1 to 5 minutes by the measured start-up time, and more while answers are long or "
        "bursts recur.",
    )
    idle_timeout: Duration = Field(
        "15m", description="With minReplicas 0: how long without a request before the model sleeps."
    )
    wake_timeout: Duration = Field(
        "30m", description="With minReplicas 0: how long a request is held while the model wakes."
    )

    rules = (at_most("min_replicas", "max_replicas", "minReplicas must not exceed maxReplicas"),)


class ScalingDecision(Record):
    time: datetime = Field(description="When it was made.")
    from_replicas: int = Field(description="Replicas before.")
    to_replicas: int = Field(description="Replicas after.")
    signal: Signal = Field(description="What moved the count.")
    message: str = Field(description="The decision in words.")
    reporting_replicas: int = Field(description="Replicas whose metrics were read.")
    running_requests: int = Field(description="Requests running on those.")
    waiting_requests: int = Field(description="Requests waiting on those and in the gateways.")
    kv_occupancy: float = Field(description="Mean share of their KV cache in use.")
    needed_replicas: int | None = Field(None, description="What the load needed, before bounds.")
    loading_replicas: int | None = Field(None, description="Replicas that were on their way.")
    unserved_requests: int | None = Field(
        None, description="Requests that the gateways refused, spilled or lost in the last 10 s."
    )
    arriving_tokens_per_second: int | None = Field(
        None, description="Prompts and output asked for, served or not."
    )
    replica_tokens_per_second: int | None = Field(
        None, description="How much of that one replica sustains."
    )
    limit: Limit | None = Field(None, description="What a replica runs out of first.")
    start_up_seconds: int | None = Field(None, description="The start-up time allowed for.")


class StabilizationWindow(Record):
    """A time of low demand that must last before replicas are removed."""

    since: datetime = Field(description="When demand fell below the replica count.")
    needed_replicas: int = Field(description="Most replicas that were needed since.")


class Throughput(Record):
    """What one replica has been found to sustain."""

    tokens_per_second: float = Field(gt=0, description="Of prompts and output, as lately mixed.")
    limit: Limit = Field(description="What a replica runs out of first.")
    step_seconds: float | None = Field(
        None, gt=0, description="The time between two tokens on an idle replica, if that is known."
    )


class Bursts(Record):
    """Recurring bursts of demand, for which replicas are kept."""

    tokens_per_second: float = Field(description="The height that they have reached repeatedly.")
    until: datetime = Field(description="When they are forgotten unless they come again.")


class ScalingStatus(Record):
    last_decision: ScalingDecision | None = Field(None, description="The last change of count.")
    lull: StabilizationWindow | None = Field(
        None, description="A scale-down that waits out its delay."
    )
    idle_since: datetime | None = Field(None, description="When idleTimeout began to run.")
    throughput: Throughput | None = Field(
        None, description="What one replica sustains. Written only when it has changed by much."
    )
    bursts: Bursts | None = Field(None, description="Recurring bursts that replicas are kept for.")
    template: str | None = Field(
        None, description="The pod template that throughput and bursts were learnt on."
    )
