import json

import pytest

from ullage.gateway.intake import for_overflow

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
async def test_output_is_capped_and_nothing_else_changes(desk, route, asked, changed):
    examined = await desk(max_output=50).examine(route, BASE[route] | asked)
    assert json.loads(examined.body) == BASE[route] | asked | changed
    assert examined.capped_output_tokens == examined.ticket.max_output_tokens == 50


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
async def test_a_request_under_the_cap_is_left_alone(desk, route, asked, booked):
    sent = json.dumps(BASE[route] | asked).encode()
    examined = await desk(max_output=50).examine(route, sent)
    assert (examined.body, examined.capped_output_tokens) == (sent, None)
    assert examined.ticket.max_output_tokens == booked


@pytest.mark.parametrize(
    ("cap", "asked", "sent"),
    [(8, {}, 8), (8, {"max_tokens": None}, 8), (50, {"max_tokens": None}, 16)],
)
async def test_the_default_of_completions_is_lowered_but_never_raised(desk, cap, asked, sent):
    examined = await desk(max_output=cap).examine("completions", {"prompt": "hi"} | asked)
    assert json.loads(examined.body)["max_tokens"] == sent


async def test_a_thinking_budget_stays_below_the_cap(desk):
    body = HI | {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 3000}}
    examined = await desk(max_output=2000, context=9000).examine("messages", body)
    assert json.loads(examined.body)["thinking"]["budget_tokens"] == 1999


@pytest.mark.parametrize(
    ("cap", "prompt_tokens", "added"), [(50, 950, 50), (50, 951, None), (1000, 11, None)]
)
async def test_no_maximum_is_added_where_the_context_ends_first(desk, cap, prompt_tokens, added):
    body = {"messages": [{"role": "user", "content": "a " * (prompt_tokens - 10)}]}
    examined = await desk(max_output=cap).examine("chat", body)
    assert json.loads(examined.body).get("max_tokens") == examined.capped_output_tokens == added


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "members", ["", ',"max_tokens":1,"max_tokens":99', r',"max\u005ftokens":99', ',"seed":NaN']
)
async def test_no_spelling_slips_past_the_cap(desk, members, encoding):
    sent = f' {{"messages":[{{"role":"user","content":"é}}"}}]{members}}}\n'.encode(encoding)
    examined = await desk(max_output=50).examine("chat", sent)
    assert json.loads(examined.body)["max_tokens"] == 50
    assert json.loads(examined.body)["messages"][0]["content"] == "é}"


async def test_overflow_gets_the_capped_request_under_its_own_model(desk):
    examined = await desk(max_output=50).examine("chat", HI)
    assert json.loads(for_overflow(examined, "other")) == HI | {"model": "other", "max_tokens": 50}
