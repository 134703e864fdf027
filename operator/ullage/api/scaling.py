"""What a user declares about autoscaling, and what the autoscaler reports and remembers."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from ullage.api.base import Declared, Record, at_most
from ullage.api.units import Duration

MOST_REPLICAS = 10_000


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
        description="Mean share of the KV cache in use above which replicas are added.",
    )
    target_queue_depth: int = Field(
        2, ge=0, le=100_000, description="Waiting requests a replica above which more are added."
    )
    scale_down_delay: Duration = Field(
        "5m", description="How long demand must stay low before replicas go, such as 90s or 5m."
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
    signal: Literal["QueueDepth", "KVOccupancy", "LowDemand", "Bounds"] = Field(
        description="What moved the count."
    )
    message: str = Field(description="The decision in words.")
    reporting_replicas: int = Field(description="Replicas whose metrics were read.")
    running_requests: int = Field(description="Requests running on those.")
    waiting_requests: int = Field(description="Requests waiting on those.")
    kv_occupancy: float = Field(description="Mean share of their KV cache in use.")


class Lull(Record):
    since: datetime = Field(description="When demand fell below the replica count.")
    needed_replicas: int = Field(description="Most replicas that were needed since.")


class ScalingStatus(Record):
    last_decision: ScalingDecision | None = Field(None, description="The last change of count.")
    lull: Lull | None = Field(None, description="A scale-down that waits for scaleDownDelay.")
