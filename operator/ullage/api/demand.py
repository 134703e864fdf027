"""The work that one gateway pod was asked for. Totals count from the pod's start."""

from pydantic import Field

from ullage.api.base import Record


class GatewayDemand(Record):
    uptime_seconds: float = Field(0, ge=0, description="How long the pod has been counting.")
    idle_seconds: float | None = Field(
        None, ge=0, description="Since it last held a request. Absent if it never has."
    )
    queued_requests: int = Field(0, ge=0, description="Requests that wait for room.")
