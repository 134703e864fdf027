import json

import pytest

from ullage.gateway.proxy.overflow import with_model

HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "novel": [1.5, "é\ud800"]}
BASE = {"chat": HI, "messages": HI, "completions": {"prompt": "hi"}, "responses": {"input": "hi"}}


@pytest.mark.parametrize(
    ("route", "asked", "changed"),
    [
        ("chat", {}, {"max_tokens": 50}),
        ("chat", {"max_tokens": None}, {"max_tokens": 50}),
        ("chat", {"max_tokens": 51}, {"max_tokens": 50}),
        ("chat", {"max_tokens": " 1_00 "}, {"max_tokens": 50}),
        ("chat", {"max_tokens": 1e2}, {"max_tokens": 50}),
        ("chat", {"max_completion_tokens": "100.0"}, {"max_completion_tokens": 50}),
        ("chat", {"max_completion_tokens": 99, "max_tokens": 5}, {"max_completion_tokens": 50}),
        ("chat", {"max_completion_tokens": None, "max_tokens": 99}, {"max_tokens": 50}),
        ("chat", {"max_completion_tokens": 0}, {"max_tokens": 50}),
        ("chat", {"min_tokens": 70}, {"max_tokens": 50, "min_tokens": 50}),
        ("completions", {"max_tokens": 10**30}, {"max_tokens": 50}),
        ("responses", {"max_tokens": 5}, {"max_output_tokens": 50}),
        ("messages", {"max_tokens": 99}, {"max_tokens": 50}),
        (
            "messages",
            {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}},
            {"max_tokens": 50, "thinking": {"type": "adaptive"}},
        ),
    ],
)
async def test_output_is_capped_and_nothing_else_changes(inspector, route, asked, changed):
    inspected = await inspector(max_output=50).inspect(route, BASE[route] | asked)
    assert json.loads(inspected.body) == BASE[route] | asked | changed
    assert inspected.capped_output_tokens == inspected.admission.max_output_tokens == 50


@pytest.mark.parametrize(
    ("route", "asked", "booked"),
    [
        ("chat", {"max_tokens": 50}, 50),
        ("chat", {"max_tokens": True}, 1),
        ("chat", {"max_completion_tokens": 5, "max_tokens": 99}, 5),
        ("completions", {}, 16),
        ("completions", {"max_tokens": 0, "echo": True}, 1),
    ],
)
async def test_a_request_under_the_cap_is_left_alone(inspector, route, asked, booked):
    sent = json.dumps(BASE[route] | asked).encode()
    inspected = await inspector(max_output=50).inspect(route, sent)
    assert (inspected.body, inspected.capped_output_tokens) == (sent, None)
    assert inspected.admission.max_output_tokens == booked


@pytest.mark.parametrize(
    ("cap", "asked", "sent"),
    [(8, {}, 8), (8, {"max_tokens": None}, 8), (50, {"max_tokens": None}, 16)],
)
async def test_the_default_of_completions_is_lowered_but_never_raised(inspector, cap, asked, sent):
    inspected = await inspector(max_output=cap).inspect("completions", {"prompt": "hi"} | asked)
    assert json.loads(inspected.body)["max_tokens"] == sent


async def test_a_thinking_budget_stays_below_the_cap(inspector):
    body = HI | {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 3000}}
    inspected = await inspector(max_output=2000, context=9000).inspect("messages", body)
    assert json.loads(inspected.body)["thinking"]["budget_tokens"] == 1999


@pytest.mark.parametrize(
    ("cap", "prompt_tokens", "added"), [(50, 950, 50), (50, 951, None), (1000, 11, None)]
)
async def test_no_maximum_is_added_where_the_context_ends_first(
    inspector, cap, prompt_tokens, added
):
    body = {"messages": [{"role": "user", "content": "a " * (prompt_tokens - 10)}]}
    inspected = await inspector(max_output=cap).inspect("chat", body)
    assert json.loads(inspected.body).get("max_tokens") == inspected.capped_output_tokens == added


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "members", ["", ',"max_tokens":1,"max_tokens":99', r',"max\u005ftokens":99', ',"seed":NaN']
)
async def test_no_spelling_slips_past_the_cap(inspector, members, encoding):
    sent = f' {{"messages":[{{"role":"user","content":"é}}"}}]{members}}}\n'.encode(encoding)
    inspected = await inspector(max_output=50).inspect("chat", sent)
    assert json.loads(inspected.body)["max_tokens"] == 50
    assert json.loads(inspected.body)["messages"][0]["content"] == "é}"


async def test_overflow_gets_the_capped_request_under_its_own_model(inspector):
    inspected = await inspector(max_output=50).inspect("chat", HI)
    assert json.loads(with_model("other", inspected.body)) == HI | {
        "model": "other",
        "max_tokens": 50,
    }
