"""An engine's death, and what it was serving. No request's text is kept."""

from datetime import datetime

from pydantic import Field

from ullage.api.base import Record
from ullage.api.diagnosis import Diagnosis, Phase


class RequestSize(Record):
    id: str = Field(max_length=128, description="Its X-Request-Id.")
    prompt_tokens: int = Field(description="Counted or estimated.")
    output_tokens: int = Field(description="Streamed so far.")
    age_seconds: float = Field(description="Since it arrived.")


class Traffic(Record):
    """The requests on a replica just before it failed."""

    active_requests: int = Field(description="Requests on the replica.")
    active_tokens: int = Field(description="Their prompts, and their output so far.")
    queued_requests: int = Field(description="Requests that waited in the gateways.")
    queued_tokens: int = Field(description="Their prompts.")
    kv_occupancy: float | None = Field(None, description="The replica's last reading.")
    largest: list[RequestSize] = Field([], description="The largest of the active requests.")
    newest: list[RequestSize] = Field([], description="The newest of them.")


class Incident(Traffic):
    """What one gateway had on a replica when requests began to fail there."""

    replica: str = Field(description="The pod.")
    seconds_ago: float = Field(description="When, as the gateway's own clock has it.")


class Crash(Record):
    """An engine's exit, in brief."""

    time: datetime = Field(description="When the container ended.")
    pod: str = Field(description="Its pod.")
    node: str | None = Field(None, description="The pod's node.")
    phase: Phase = Field(description="Where it failed.")


class Failure(Crash, Diagnosis):
    """An engine's exit, with its diagnosis."""

    exit_code: int | None = Field(None, description="The container's.")
    traffic: Traffic | None = Field(None, description="For a crash while serving: just before.")
    gpu_used_bytes: int | None = Field(
        None, description="Memory in use on its fullest GPU just before, by the agent or the log."
    )
