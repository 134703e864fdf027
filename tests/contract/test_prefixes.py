"""Prefix caching. Every test has token ids of its own, since they share an engine."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from contract.engines import BLOCK_TOKENS, BLOCKS
from contract.overload import idle
from contract.wire import COMPLETIONS, answer_to, completion, exactly, scrape, token_ids

COUNTERS = ("prefix_cache_hits_total", "prefix_cache_queries_total", "prompt_tokens_total")


def hit_tokens(server, prompt, **fields):
    """A hit spares the work, but the other counters still count the whole prompt."""
    before = idle(server)
    answer_to(server, COMPLETIONS, completion(prompt=prompt, max_tokens=1, **fields))
    after = idle(server)
    hits, *others = (after.value(name) - before.value(name) for name in COUNTERS)
    assert others == [len(prompt)] * 2
    assert after.value("kv_cache_usage_perc") == 0
    return hits


@pytest.mark.parametrize(
    ("first", "again", "hits"),
    [
        (token_ids(70, 20_000), token_ids(70, 20_000), 2 * BLOCK_TOKENS),
        (token_ids(64, 21_000), token_ids(64, 21_000), BLOCK_TOKENS),
        (token_ids(70, 22_000), token_ids(40, 22_000) + token_ids(30), BLOCK_TOKENS),
        (token_ids(70, 23_000), [7, *token_ids(69, 23_001)], 0),
    ],
    ids=["whole blocks", "never the last token", "up to a change", "not after a change"],
)
def test_a_later_prompt_hits_the_blocks_that_it_starts_with(server, first, again, hits):
    assert (hit_tokens(server, first), hit_tokens(server, again)) == (0, hits)


def test_a_salt_keeps_equal_prompts_apart(server):
    prompt = token_ids(40, 24_000)
    hits = [hit_tokens(server, prompt, cache_salt=salt) for salt in ("a", "b", "a")]
    assert hits == [0, 0, BLOCK_TOKENS]


def test_new_prompts_push_an_old_one_out(server):
    old = token_ids(40, 25_000)
    for prompt in (old, token_ids(400, 26_000), token_ids(400, 27_000)):
        assert hit_tokens(server, prompt) == 0
    assert hit_tokens(server, old) == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [[*token_ids(128, 28_000), last] for last in range(10, 14)]},
        {"prompt": token_ids(129, 29_000), "n": 4, "temperature": 1},
    ],
    ids=["prompt list", "n"],
)
def test_four_sequences_hold_their_four_shared_blocks_once(server, fields):
    idle(server)
    pages = []
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(answer_to, server, COMPLETIONS, completion(**fields, **exactly(30)))
        while not wait([reply], timeout=0.02).done:
            pages.append(scrape(server))
    assert reply.result()["usage"]["completion_tokens"] == 4 * 30
    fullest = max(page.value("kv_cache_usage_perc") for page in pages)
    assert fullest * (BLOCKS - 1) == pytest.approx(4 + 4)
