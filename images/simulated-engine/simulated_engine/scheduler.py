"""Continuous batching over a paged cache, as a pure function from one state to the next."""

from collections.abc import Collection
from typing import NamedTuple


class Limits(NamedTuple):
    usable_blocks: int
    block_tokens: int
    max_sequences: int
    max_batched_tokens: int

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_tokens)


class Sequence(NamedTuple):
    key: int
    prompt_tokens: int
    output_limit_tokens: int
    output_tokens: int = 0
    cached_tokens: int = 0

    @property
    def known_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class State(NamedTuple):
    running: tuple[Sequence, ...] = ()
    waiting: tuple[Sequence, ...] = ()


class Step(NamedTuple):
    state: State
    admitted: tuple[int, ...]
    preempted: tuple[int, ...]
    produced: tuple[Sequence, ...]
    """The sequences that gained a token. Those at their limit have left the state."""
    prefill_tokens: int


def used_blocks(state: State, limits: Limits) -> int:
    return sum(limits.blocks_for(sequence.cached_tokens) for sequence in state.running)


def enqueue(state: State, sequence: Sequence) -> State:
    return State(state.running, (*state.waiting, sequence))


def abort(state: State, keys: Collection[int]) -> State:
    return State(
        tuple(sequence for sequence in state.running if sequence.key not in keys),
        tuple(sequence for sequence in state.waiting if sequence.key not in keys),
    )


def step(state: State, limits: Limits) -> Step:
    """One forward pass: running sequences go first, then the queue in order of arrival."""
    batch = _Batch(state, limits)
    batch.continue_running()
    if not batch.preempted:
        batch.admit_waiting()
    return batch.result()


class _Batch:
    """Scratch space for one step."""

    def __init__(self, state: State, limits: Limits) -> None:
        self.limits = limits
        self.running = list(state.running)
        self.waiting = list(state.waiting)
        self.free_blocks = limits.usable_blocks - used_blocks(state, limits)
        self.budget_tokens = limits.max_batched_tokens
        self.admitted: list[int] = []
        self.preempted: list[int] = []
        self.produced: list[Sequence] = []
        self.prefill_tokens = 0

    def continue_running(self) -> None:
        position = 0
        while position < len(self.running) and self.budget_tokens > 0:
            if self._try_compute(position):
                position += 1
            else:
                self._preempt_newest()

    def admit_waiting(self) -> None:
        """The whole prompt must fit, but nothing is set aside for the output."""
        while (
            self.waiting
            and self.budget_tokens > 0
            and len(self.running) < self.limits.max_sequences
            and self.limits.blocks_for(self.waiting[0].known_tokens) <= self.free_blocks
        ):
            self.admitted.append(self.waiting[0].key)
            self.running.append(self.waiting.pop(0))
            self._try_compute(len(self.running) - 1)

    def result(self) -> Step:
        unfinished = tuple(s for s in self.running if s.output_tokens < s.output_limit_tokens)
        return Step(
            State(unfinished, tuple(self.waiting)),
            tuple(self.admitted),
            tuple(self.preempted),
            tuple(self.produced),
            self.prefill_tokens,
        )

    def _try_compute(self, position: int) -> bool:
        key, prompt_tokens, limit_tokens, output_tokens, cached_tokens = self.running[position]
        pending_tokens = prompt_tokens + output_tokens - cached_tokens
        tokens = min(pending_tokens, self.budget_tokens)
        blocks_for = self.limits.blocks_for
        new_blocks = blocks_for(cached_tokens + tokens) - blocks_for(cached_tokens)
        if new_blocks > self.free_blocks:
            return False
        self.free_blocks -= new_blocks
        self.budget_tokens -= tokens
        if pending_tokens > 1:
            self.prefill_tokens += tokens
        gained = int(tokens == pending_tokens)
        self.running[position] = Sequence(
            key, prompt_tokens, limit_tokens, output_tokens + gained, cached_tokens + tokens
        )
        if gained:
            self.produced.append(self.running[position])
        return True

    def _preempt_newest(self) -> None:
        """The victim keeps its output and loses its cache, which it must compute again."""
        victim = self.running.pop()
        self.free_blocks += self.limits.blocks_for(victim.cached_tokens)
        self.waiting.insert(0, victim._replace(cached_tokens=0))
        self.preempted.append(victim.key)
