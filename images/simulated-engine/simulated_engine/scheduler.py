"""Continuous batching over a paged cache, as a pure function from one state to the next."""

from collections.abc import Collection, Iterable
from itertools import takewhile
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
    prefix: tuple[int, ...] = ()
    """Names for the first blocks of its prompt. Sequences share the blocks that have one name."""

    @property
    def known_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def named_blocks(self, limits: Limits) -> tuple[int, ...]:
        return self.prefix[: self.cached_tokens // limits.block_tokens]


class State(NamedTuple):
    running: tuple[Sequence, ...] = ()
    waiting: tuple[Sequence, ...] = ()
    reusable: tuple[int, ...] = ()
    """Free blocks that still hold a prefix, in the order in which they will be overwritten."""


class Step(NamedTuple):
    state: State
    admitted: dict[int, int]
    """For each key, the tokens that were found in the cache."""
    preempted: tuple[int, ...]
    produced: tuple[Sequence, ...]
    """The sequences that gained a token. Those at their limit have left the state."""
    prefill_tokens: int
    scheduled: dict[int, int]
    """For each key, the tokens that are computed."""


def name_blocks(token_ids: tuple[int, ...], salt: str, block_tokens: int) -> tuple[int, ...]:
    """A name stands for all before it too. The last token is always computed, so it has none."""
    names = [hash(salt)]
    for end in range(block_tokens, len(token_ids), block_tokens):
        names.append(hash((names[-1], token_ids[end - block_tokens : end])))
    return tuple(names[1:])


def used_blocks(state: State, limits: Limits) -> int:
    return limits.usable_blocks - _Batch(state, limits).free_blocks


def enqueue(state: State, sequence: Sequence) -> State:
    return state._replace(waiting=(*state.waiting, sequence))


def abort(state: State, keys: Collection[int], limits: Limits) -> State:
    waiting = tuple(sequence for sequence in state.waiting if sequence.key not in keys)
    batch = _Batch(state._replace(waiting=waiting), limits)
    batch.release([sequence for sequence in state.running if sequence.key in keys])
    return batch.state()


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
        self.reusable = dict.fromkeys(state.reusable)
        self._count_blocks()
        self.budget_tokens = limits.max_batched_tokens
        self.admitted: dict[int, int] = {}
        self.preempted: list[int] = []
        self.produced: list[Sequence] = []
        self.prefill_tokens = 0
        self.scheduled: dict[int, int] = {}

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
        ):
            head = self.waiting[0]
            hits = list(takewhile(self._is_cached, head.prefix))
            shared_blocks = len(self.held.intersection(hits))
            if self.limits.blocks_for(head.known_tokens) - shared_blocks > self.free_blocks:
                return
            self._hold(hits, new_blocks=len(hits) - shared_blocks)
            self.admitted[head.key] = hit_tokens = len(hits) * self.limits.block_tokens
            self.running.append(self.waiting.pop(0)._replace(cached_tokens=hit_tokens))
            self._try_compute(len(self.running) - 1)

    def release(self, leaving: Collection[Sequence]) -> None:
        """A prompt's end is overwritten before its start, which more prompts may share."""
        if not leaving:
            return
        keys = {sequence.key for sequence in leaving}
        self.running = [sequence for sequence in self.running if sequence.key not in keys]
        self._count_blocks()
        for sequence in leaving:
            for name in reversed(sequence.named_blocks(self.limits)):
                if name not in self.held:
                    self.reusable.pop(name, None)
                    self.reusable[name] = None

    def state(self) -> State:
        return State(tuple(self.running), tuple(self.waiting), tuple(self.reusable))

    def result(self) -> Step:
        self.release([s for s in self.running if s.output_tokens == s.output_limit_tokens])
        return Step(
            self.state(),
            self.admitted,
            tuple(self.preempted),
            tuple(self.produced),
            self.prefill_tokens,
            self.scheduled,
        )

    def _count_blocks(self) -> None:
        named = [sequence.named_blocks(self.limits) for sequence in self.running]
        self.held = set[int]().union(*named)
        blocks = sum(self.limits.blocks_for(sequence.cached_tokens) for sequence in self.running)
        repeats = sum(map(len, named)) - len(self.held)
        self.free_blocks = self.limits.usable_blocks - blocks + repeats

    def _is_cached(self, name: int) -> bool:
        return name in self.held or name in self.reusable

    def _hold(self, names: Iterable[int], new_blocks: int) -> None:
        """Empty blocks are taken first, and then those that have been free the longest."""
        for name in names:
            self.held.add(name)
            self.reusable.pop(name, None)
        self.free_blocks -= new_blocks
        while len(self.reusable) > self.free_blocks:
            del self.reusable[next(iter(self.reusable))]

    def _try_compute(self, position: int) -> bool:
        sequence = self.running[position]
        cached_tokens = sequence.cached_tokens
        pending_tokens = sequence.known_tokens - cached_tokens
        tokens = min(pending_tokens, self.budget_tokens)
        blocks_for = self.limits.blocks_for
        new_blocks = blocks_for(cached_tokens + tokens) - blocks_for(cached_tokens)
        if new_blocks > self.free_blocks:
            return False
        size = self.limits.block_tokens
        filled = sequence.prefix[cached_tokens // size : (cached_tokens + tokens) // size]
        self._hold(filled, new_blocks)
        self.budget_tokens -= tokens
        self.scheduled[sequence.key] = tokens
        if pending_tokens > 1:
            self.prefill_tokens += tokens
        gained = int(tokens == pending_tokens)
        self.running[position] = sequence._replace(
            output_tokens=sequence.output_tokens + gained, cached_tokens=cached_tokens + tokens
        )
        if gained:
            self.produced.append(self.running[position])
        return True

    def _preempt_newest(self) -> None:
        """The victim keeps its output and loses its blocks, which it must find or compute again."""
        victim = self.running[-1]
        self.release([victim])
        self.waiting.insert(0, victim._replace(cached_tokens=0))
        self.preempted.append(victim.key)
