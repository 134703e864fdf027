"""The latency target. A refused request misses it."""

from ullage.api.base import Record
from ullage.simulation.engine_spec import SimulatedEngineSpec
from ullage.simulation.request import Served


def first_token_seconds(served: Served) -> float:
    return served.first_token_at - served.request.arrival_seconds


class Target(Record):
    first_token_seconds: float = 2.0
    prefill_times: int = 3
    """The first token may take this many times its prompt's unloaded prefill on top."""
    tokens_per_second: float = 10

    def is_late(self, served: Served, engine: SimulatedEngineSpec) -> bool:
        prefill_seconds = engine.unloaded_prefill_seconds(served.request.prompt_tokens)
        allowed_seconds = self.first_token_seconds + self.prefill_times * prefill_seconds
        return first_token_seconds(served) > allowed_seconds

    def is_slow(self, served: Served) -> bool:
        seconds = served.finished_at - served.first_token_at
        return seconds * self.tokens_per_second > served.request.output_tokens - 1


_USUAL = Target()


def meets_target(served: Served, engine: SimulatedEngineSpec) -> bool:
    return not (_USUAL.is_late(served, engine) or _USUAL.is_slow(served))
