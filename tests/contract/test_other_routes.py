"""The routes beside chat and completions, and how their prompts are counted."""

from itertools import groupby

import pytest

from contract.engines import MODEL
from contract.wire import (
    CHAT,
    HELLO,
    INVOCATIONS,
    MESSAGES,
    RESPONSES,
    TOOLS,
    answer_to,
    chat,
    exchange,
    message,
    named_events,
    response,
)

BRIEF = "Be brief."
INSTRUCTED = [{"role": "system", "content": BRIEF}, *HELLO]


def count(server, **prompt):
    return answer_to(server, "/tokenize", prompt)["count"]


def kinds(types):
    return [kind for kind, _ in groupby(types)]


def test_tools_count_in_tokenize_as_they_do_in_usage(server):
    usage = answer_to(server, CHAT, chat(tools=TOOLS, tool_choice="none", max_tokens=1))["usage"]
    with_tools = count(server, messages=HELLO, tools=TOOLS)
    assert usage["prompt_tokens"] == with_tools > count(server, messages=HELLO) + 20


def test_the_generation_prompt_counts_only_when_it_is_added(server):
    request = chat(add_generation_prompt=False, max_tokens=1)
    without = count(server, messages=HELLO, add_generation_prompt=False)
    assert answer_to(server, CHAT, request)["usage"]["prompt_tokens"] == without
    assert without < count(server, messages=HELLO)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (RESPONSES, response(instructions=BRIEF, max_output_tokens=1)),
        (RESPONSES, response(input=INSTRUCTED, max_output_tokens=1)),
        (MESSAGES, message(system=BRIEF, max_tokens=1)),
        (MESSAGES, message(system=[{"type": "text", "text": BRIEF}], max_tokens=1)),
    ],
    ids=["instructions", "input items", "system", "system blocks"],
)
def test_a_prompt_in_another_format_counts_like_the_same_chat(server, path, body):
    usage = answer_to(server, path, body)["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (
        count(server, messages=INSTRUCTED),
        1,
    )


def test_a_message_is_counted_without_being_answered(server):
    body = {"model": MODEL, "system": BRIEF, "messages": HELLO}
    counted = answer_to(server, f"{MESSAGES}/count_tokens", body)
    assert counted["input_tokens"] == count(server, messages=INSTRUCTED)


def test_a_response_at_its_limit_is_incomplete(client):
    answer = client.responses.create(**response(max_output_tokens=3))
    assert (answer.status, answer.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert answer.usage.output_tokens == 3


def test_a_streamed_response_adds_up_to_the_one_in_its_last_event(client):
    stream = list(client.responses.create(**response(stream=True)))
    assert kinds(event.type.removeprefix("response.") for event in stream) == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "completed",
    ]
    assert [event.sequence_number for event in stream] == list(range(len(stream)))
    whole = stream[-1].response
    assert whole.status == "completed"
    assert whole.output_text == "".join(getattr(event, "delta", "") for event in stream)


@pytest.mark.parametrize(("max_tokens", "reason"), [(3, "max_tokens"), (200, "end_turn")])
def test_a_streamed_message_adds_up_to_the_whole_one(server, max_tokens, reason):
    whole = answer_to(server, MESSAGES, message(max_tokens=max_tokens))
    reply = exchange(server, MESSAGES, message(max_tokens=max_tokens, stream=True))
    stream = named_events(reply["body"])
    assert kinds(event["type"] for event in stream) == [
        *("message_start", "content_block_start", "content_block_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    assert "".join(e["delta"]["text"] for e in stream[2:-3]) == whole["content"][0]["text"]
    assert stream[-2]["delta"]["stop_reason"] == whole["stop_reason"] == reason
    assert stream[-2]["usage"]["output_tokens"] == whole["usage"]["output_tokens"]


def test_invocations_generates_without_the_key(server):
    keyless = {"Authorization": ""}
    assert exchange(server, CHAT, chat(max_tokens=1), keyless)["status"] == 401
    answer = answer_to(server, INVOCATIONS, chat(max_tokens=1), keyless)
    assert answer["usage"]["completion_tokens"] == 1
