import asyncio
import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ullage.gateway.http.errors import Rejection
from ullage.gateway.http.routes import ROUTES
from ullage.gateway.intake import json_body
from ullage.gateway.proxy.overflow import with_model

HI = [{"role": "user", "content": "hi"}]
SEEDED = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"", "invalid_json", "line 1, column 1"),
        (b'{"messages": [secret', "invalid_json", "column 15"),
        (b'{"a": "\xff"}', "invalid_json", "UTF-8"),
        (b"\xff\xfe{", "invalid_json", "UTF-8"),
        (b"[]", "invalid_json", "JSON object"),
        (b'{"n":' + b"9" * 5000 + b"}", "invalid_json", "digits"),
        (b'{"n":[' + (b"9" * 4000 + b",") * 20 + b"1]}", "invalid_json", "digits"),
        (b"[" * 201, "json_too_complex", "200 levels"),
        (b'{"a":' * 100_000, "json_too_complex", "200 levels"),
        (("[" * 100_000).encode("utf-16"), "json_too_complex", "200 levels"),
    ],
    ids=range(10),
)
async def test_malformed_json_is_refused_with_its_cause(inspector, body, code, cause):
    refusal = await inspector().refusal("chat", body)
    assert refusal.code == code
    assert cause in refusal.message
    assert "secret" not in refusal.message


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("chat", {}, "messages"),
        ("chat", {"messages": "hi"}, "messages"),
        ("chat", {"messages": [None]}, "messages"),
        ("chat", {"messages": [{"role": "user", "content": 5}]}, "messages"),
        ("chat", {"messages": HI, "model": 5}, "model"),
        ("chat", {"messages": HI, "n": 0}, "n"),
        ("chat", {"messages": HI, "max_tokens": 1.5}, "max_tokens"),
        ("chat", {"messages": HI, "max_tokens": float("inf")}, "max_tokens"),
        ("chat", {"messages": HI, "max_tokens": -1}, "max_tokens"),
        ("chat", {"messages": HI, "stream": "maybe"}, "stream"),
        ("completions", {"prompt": {}}, "prompt"),
        ("completions", {"prompt": [[1], 2]}, "prompt"),
        ("responses", {"input": 5}, "input"),
        ("messages", {"messages": HI}, "max_tokens"),
        ("embeddings", {"input": [None]}, "input"),
    ],
)
async def test_a_wrong_type_is_refused_by_name(inspector, route, body, param):
    refusal = await inspector().refusal(route, body)
    assert (refusal.code, refusal.param) == ("invalid_value", param)


async def test_a_body_of_empty_lists_is_refused_without_building_them(inspector):
    body = b'{"messages":[' + b"[]," * (64 * 2**20 // 3) + b"[]]}"
    tracemalloc.start()
    try:
        refusal = await inspector().refusal("chat", body)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refusal.code == "json_too_complex"
    assert peak_bytes < 4 * 2**20


async def test_brackets_in_text_and_a_million_token_ids_are_no_bomb(inspector):
    inspector = inspector(context=None)
    await inspector.inspect("completions", {"prompt": '[{"\\' * 1_000_000})
    inspected = await inspector.inspect("completions", {"prompt": [1] * 2**20})
    assert inspected.admission.prompt_tokens == 2**20


async def test_the_event_loop_turns_while_a_large_body_is_read(inspector):
    reading = asyncio.ensure_future(inspector().inspect("detokenize", {"tokens": [1] * 100_000}))
    turns = 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    assert turns > 1
    assert reading.result().admission.prompt_tokens == 0


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


def nests_of(leaves, names):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
        max_leaves=6,
    )


TRICKY_TEXT = st.text('\\"[]{}é\n', max_size=6)


@SEEDED
@given(nests_of(TRICKY_TEXT, TRICKY_TEXT), st.integers(1, 9))
def test_structure_is_told_from_text_wherever_the_slices_fall(value, slice_bytes):
    document = {"a": value}
    body = json.dumps(document).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_body, "SMALL_BODY_BYTES", 0)
        patch.setattr(json_body, "_SLICE_BYTES", slice_bytes)
        patch.setattr(json_body, "MAX_DEPTH", depth_of(document))
        assert json_body.parse(body) == document
        patch.setattr(json_body, "MAX_DEPTH", depth_of(document) - 1)
        with pytest.raises(Rejection, match="levels deep"):
            json_body.parse(body)


FIELDS = """model messages prompt input instructions system n best_of stream echo logprobs suffix
max_tokens max_completion_tokens max_output_tokens min_tokens truncate_prompt_tokens truncation
tools tool_choice documents chat_template_kwargs reasoning reasoning_effort thinking cache_salt
prompt_embeds prompt_logprobs kv_transfer_params previous_response_id use_beam_search"""
MEMBERS = """role content type text output image_url uuid summary status effort budget_tokens
reasoning_content prompt_token_ids"""
WORDS = "user assistant none enabled message reasoning function function_call input_image 7 \ud800"
LEAVES = st.sampled_from(
    [None, True, 0, -1, 3, 99, 10**400, 2.0, float("nan"), "", "word " * 30, *WORDS.split()]
)
VALUES = nests_of(LEAVES, st.sampled_from(MEMBERS.split()))
ITEMS = st.lists(st.dictionaries(st.sampled_from(MEMBERS.split()), VALUES, max_size=4), max_size=3)


async def examine_on_every_route(inspector, body):
    for route in ROUTES.values():
        with suppress(Rejection):
            inspected = await inspector.inspect(route.name, body)
            inspector.intake.learn(inspected, 5)
            assert json.loads(with_model("other", inspected.body))["model"] == "other"
            assert 0 <= inspected.admission.prompt_tokens <= 128 * 1000
            if inspected.capped_output_tokens:
                sent = json.loads(inspected.body)
                assert inspected.capped_output_tokens in map(sent.get, route.output_fields)


@SEEDED
@given(ITEMS, st.dictionaries(st.sampled_from(FIELDS.split()), VALUES, max_size=4))
def test_any_document_is_inspected_or_rejected(inspector, items, fields):
    body = {"messages": items, "input": items, "prompt": "hi", "max_tokens": 9} | fields
    asyncio.run(examine_on_every_route(inspector(max_input=20, max_output=8), body))


@SEEDED
@given(st.integers(0, 60), st.integers(0, 3), st.binary(max_size=4))
def test_any_damaged_body_is_inspected_or_rejected(inspector, start, removed, inserted):
    body = json.dumps({"messages": HI, "n": 2}).encode()
    damaged = body[:start] + inserted + body[start + removed :]
    asyncio.run(examine_on_every_route(inspector(max_output=8), damaged))
