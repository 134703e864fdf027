"""One replica in numbers: its flags, what a request holds, and how long a step takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CacheCost:
    token_bytes: int
    """A token in the layers that keep every token."""
    window_token_bytes: int = 0
    """A token in the layers that keep only the last `window_tokens`."""
    window_tokens: int = 0
    state_bytes: int = 0
    """What a request holds at any length."""

    def held_bytes(self, tokens: int) -> int:
        if not tokens:
            return 0
        windowed_bytes = min(tokens, self.window_tokens) * self.window_token_bytes
        return self.state_bytes + tokens * self.token_bytes + windowed_bytes

    def added_bytes(self, tokens: int, new_tokens: int) -> int:
        return self.held_bytes(tokens + new_tokens) - self.held_bytes(tokens)


@dataclass(frozen=True)
class StepCost:
    """A step takes the sum of these four."""

    step_seconds: float
    """Reading the weights and launching the layers."""
    read_byte_seconds: float
    """For each byte of cache that the step's requests hold."""
    token_seconds: float
    """For each token computed."""
    attention_byte_seconds: float
    """For each prompt token computed, times the bytes of cache that it attends to."""


@dataclass(frozen=True)
class SimulatedEngineSpec:
    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    cache_bytes: int
    cache_tokens: int
    """As the engine reports it. With mixed layers it holds only at full context."""
    cost: CacheCost
    speed: StepCost
    gpus: int = 1

    def __post_init__(self) -> None:
        # vLLM does not start with these either.
        if self.cost.held_bytes(self.max_model_len) > self.cache_bytes:
            raise ValueError("The cache cannot hold one request of max-model-len.")
        if not 0 < self.max_num_seqs <= self.max_num_batched_tokens:
            raise ValueError("max-num-seqs must be between 1 and max-num-batched-tokens.")

    def chunk_seconds(self, computed_tokens: int, chunk_tokens: int) -> float:
        """What a chunk of one prompt adds to its step."""
        attended_bytes = self.cost.held_bytes(computed_tokens + chunk_tokens // 2)
        attention_seconds = attended_bytes * self.speed.attention_byte_seconds
        token_seconds = self.speed.token_seconds + attention_seconds
        read_bytes = self.cost.held_bytes(computed_tokens + chunk_tokens)
        return chunk_tokens * token_seconds + read_bytes * self.speed.read_byte_seconds

    def unloaded_prefill_seconds(self, prompt_tokens: int) -> float:
        """Alone on the replica, with nothing of it cached."""
        batch = self.max_num_batched_tokens
        return sum(
            self.speed.step_seconds + self.chunk_seconds(done, min(batch, prompt_tokens - done))
            for done in range(0, prompt_tokens, batch)
        )
