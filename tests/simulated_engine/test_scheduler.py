from hypothesis import given, settings
from hypothesis import strategies as st

from simulated_engine.scheduler import (
    Limits,
    Sequence,
    State,
    abort,
    name_blocks,
    step,
    used_blocks,
)

LIMITS = Limits(usable_blocks=4, block_tokens=10, max_sequences=3, max_batched_tokens=100)


def queued(*lengths):
    return State(waiting=tuple(Sequence(key, *pair) for key, pair in enumerate(lengths)))


def keys(sequences):
    return [sequence.key for sequence in sequences]


def test_a_long_prompt_is_read_in_chunks_and_speaks_after_the_last():
    state, steps = queued((25, 5)), []
    for _ in range(4):
        result = step(state, LIMITS._replace(max_batched_tokens=10))
        state = result.state
        steps.append((result.prefill_tokens, len(result.produced), used_blocks(state, LIMITS)))
    assert steps == [(10, 0, 1), (10, 0, 2), (5, 1, 3), (0, 1, 3)]


def test_admission_needs_room_for_the_prompt_but_not_for_the_output():
    assert step(queued((20, 20), (20, 20), (1, 1)), LIMITS).admitted == {0: 0, 1: 0}


def test_a_small_request_does_not_overtake_a_large_one():
    assert step(queued((20, 5), (30, 5), (1, 1)), LIMITS).admitted == {0: 0}


def test_max_sequences_caps_the_batch_while_blocks_are_free():
    assert step(queued(*[(1, 5)] * 4), LIMITS).admitted.keys() == {0, 1, 2}


def test_the_newest_sequence_loses_its_cache_keeps_its_output_and_heads_the_queue():
    result = step(step(queued((20, 20), (20, 20), (1, 1)), LIMITS).state, LIMITS)
    assert (result.preempted, result.admitted, keys(result.produced)) == ((1,), {}, [0])
    assert result.state.waiting[0] == Sequence(1, 20, 20, output_tokens=1, cached_tokens=0)


def test_an_abort_removes_running_and_waiting_sequences():
    state = abort(step(queued((20, 9), (20, 9), (5, 9), (5, 9)), LIMITS).state, {0, 2}, LIMITS)
    assert (keys(state.running), keys(state.waiting), used_blocks(state, LIMITS)) == ([1], [3], 2)


def sharing(key, token_ids, output_tokens=5, block_tokens=LIMITS.block_tokens):
    prefix = name_blocks(tuple(token_ids), "", block_tokens)
    return Sequence(key, len(token_ids), output_tokens, prefix=prefix)


def test_a_shared_prefix_is_read_and_held_once_so_that_more_sequences_fit():
    result = step(State(waiting=(sharing(0, range(21)), sharing(1, range(25)))), LIMITS)
    assert (result.admitted, result.prefill_tokens) == ({0: 0, 1: 20}, 26)
    assert used_blocks(result.state, LIMITS) == 4
    assert used_blocks(abort(result.state, {0}, LIMITS), LIMITS) == 3


def test_a_freed_prefix_takes_no_room_and_is_overwritten_from_its_end():
    state, hits = State(), []
    for key, token_ids in enumerate([range(31), range(100, 115), range(31)]):
        result = step(state._replace(waiting=(sharing(key, token_ids, 1),)), LIMITS)
        state = result.state
        hits.append(result.admitted[key])
        assert used_blocks(state, LIMITS) == 0
    assert hits == [0, 0, 20]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    requests=st.lists(
        st.tuples(st.integers(0, 2), st.integers(1, 20), st.integers(1, 20)),
        min_size=1,
        max_size=10,
    ),
    limits=st.builds(
        Limits, st.integers(10, 30), st.just(4), st.integers(1, 6), st.integers(6, 50)
    ),
)
def test_every_sequence_gets_each_token_once_within_the_limits(requests, limits):
    waiting = tuple(
        sharing(key, [word] * prompt, output, limits.block_tokens)
        for key, (word, prompt, output) in enumerate(requests)
    )
    state, produced = State(waiting=waiting), {sequence.key: [] for sequence in waiting}
    for _ in range(5000):
        result = step(state, limits)
        state = result.state
        assert used_blocks(state, limits) + len(state.reusable) <= limits.usable_blocks
        assert len(state.running) <= limits.max_sequences
        assert result.prefill_tokens <= limits.max_batched_tokens
        for sequence in result.produced:
            produced[sequence.key].append(sequence.output_tokens)
        if not state.running and not state.waiting:
            break
    assert list(produced.values()) == [list(range(1, output + 1)) for *_, output in requests]
