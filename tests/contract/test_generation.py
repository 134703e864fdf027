import json

import openai
import pytest

from contract.engines import CONTEXT_TOKENS, MODEL
from contract.probes import LONG_TEXT
from contract.wire import CHAT, COMPLETIONS, HELLO, chat, completion, events, exchange, token_ids

ENDLESS = {"extra_body": {"ignore_eos": True}}

# The client calls the completions route deprecated; vLLM serves it all the same.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def test_the_model_list_gives_the_served_name_and_context(client):
    assert [(m.id, m.max_model_len) for m in client.models.list()] == [(MODEL, CONTEXT_TOKENS)]


def test_the_version_route_names_the_release(server, engines):
    assert json.loads(exchange(server, "/version")["body"])["version"].startswith(engines.version)


@pytest.mark.parametrize(
    ("limits", "tokens"),
    [
        ({"max_tokens": 3}, 3),
        ({"max_completion_tokens": 4}, 4),
        ({"max_tokens": 3, "max_completion_tokens": 5}, 5),
    ],
)
def test_a_chat_ends_at_its_limit_and_the_newer_field_wins(client, limits, tokens):
    answer = client.chat.completions.create(**chat(**limits), **ENDLESS)
    assert answer.choices[0].finish_reason == "length"
    assert answer.usage.completion_tokens == tokens
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + tokens


def test_a_completion_without_a_limit_gets_sixteen_tokens(client):
    assert client.completions.create(**completion(), **ENDLESS).usage.completion_tokens == 16


def test_a_stream_that_ends_naturally_adds_up_to_the_whole_answer(client):
    whole = client.chat.completions.create(**chat()).choices[0]
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**chat(stream=True))]
    assert whole.finish_reason == chunks[-1].finish_reason == "stop"
    assert "".join(chunk.delta.content for chunk in chunks) == whole.message.content


@pytest.mark.parametrize(
    ("path", "body", "prompt"),
    [
        (CHAT, chat(), {"messages": HELLO}),
        (COMPLETIONS, completion(), {"prompt": completion()["prompt"]}),
    ],
    ids=["chat", "completion"],
)
def test_tokenize_counts_what_usage_counts(server, path, body, prompt):
    counted = json.loads(exchange(server, "/tokenize", prompt)["body"])
    usage = json.loads(exchange(server, path, body | {"max_tokens": 1})["body"])["usage"]
    assert counted["count"] == len(counted["tokens"]) == usage["prompt_tokens"]


def test_tokenize_counts_beyond_the_context(server):
    counted = json.loads(exchange(server, "/tokenize", {"prompt": LONG_TEXT})["body"])
    assert counted["count"] > counted["max_model_len"] == CONTEXT_TOKENS


def test_n_multiplies_the_output_but_not_the_prompt(client):
    request = completion(prompt=token_ids(7), n=3, temperature=1, max_tokens=4)
    answer = client.completions.create(**request, **ENDLESS)
    assert [choice.index for choice in answer.choices] == [0, 1, 2]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (7, 12)


def test_each_streamed_choice_opens_with_a_role_and_ends_once(client):
    request = chat(n=2, temperature=1, max_tokens=3, stream=True)
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**request, **ENDLESS)]
    for index in (0, 1):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert own[0].delta.role == "assistant"
        assert [chunk.finish_reason for chunk in own] == [None] * (len(own) - 1) + ["length"]


@pytest.mark.parametrize(("path", "body"), [(CHAT, chat()), (COMPLETIONS, completion())])
@pytest.mark.parametrize("with_usage", [False, True])
def test_a_stream_has_one_id_usage_only_on_request_and_done_last(server, path, body, with_usage):
    options = {"stream": True, "stream_options": {"include_usage": with_usage}}
    reply = exchange(server, path, body | options | {"max_tokens": 5, "ignore_eos": True})
    *chunks, last = events(reply["body"])
    assert last == "[DONE]"
    assert len({chunk["id"] for chunk in chunks}) == 1
    usages = [(c["choices"], c["usage"]["completion_tokens"]) for c in chunks if c.get("usage")]
    assert usages == ([([], 5)] if with_usage else [])


def test_the_request_id_header_becomes_part_of_the_answer_id(client):
    headers = {"X-Request-Id": "trace-7"}
    answer = client.chat.completions.create(**chat(max_tokens=1), extra_headers=headers)
    assert answer.id == "chatcmpl-trace-7"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context_is_refused_before_any_stream_starts(client, stream):
    with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CONTEXT_TOKENS}"):
        client.completions.create(**completion(prompt=LONG_TEXT, stream=stream))


def test_an_output_that_would_overrun_the_context_is_cut_short(client, engines):
    if engines.release < (0, 32):
        pytest.skip("vLLM refuses such a request before 0.32")
    request = completion(prompt=token_ids(CONTEXT_TOKENS - 3), max_tokens=50)
    answer = client.completions.create(**request, **ENDLESS)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (3, "length")


def test_the_client_recognises_an_unknown_model_and_a_wrong_key(client):
    with pytest.raises(openai.NotFoundError, match="`other` does not exist"):
        client.chat.completions.create(**chat(model="other"))
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
