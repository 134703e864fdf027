"""The latency target. A refused request misses it."""

from ullage.simulation.engine_spec import EngineSpec
from ullage.simulation.request import Served

FIRST_TOKEN_SECONDS = 2.0
PREFILL_TIMES = 3
TOKENS_PER_SECOND = 10


def meets_target(served: Served, spec: EngineSpec) -> bool:
    request = served.request
    prefill_seconds = spec.unloaded_prefill_seconds(request.prompt_tokens)
    first_token_seconds = served.first_token_at - request.arrival_seconds
    rest_seconds = served.finished_at - served.first_token_at
    return (
        first_token_seconds <= FIRST_TOKEN_SECONDS + PREFILL_TIMES * prefill_seconds
        and rest_seconds * TOKENS_PER_SECOND <= request.output_tokens - 1
    )
