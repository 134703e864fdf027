"""The gateway in front of real vLLM, through the openai client."""

import json
import re

import openai
import pytest

from gateway_vllm.launching import gateway_before, load_of
from real_vllm import MODEL_ID, serve
from testbed.waiting import wait_until
from ullage.gateway.http.routes import ROUTES
from ullage.gateway.proxy.readers import TAIL_BYTES, ends_stream, read_usage

# The openai client warns of /v1/completions, which vLLM still serves.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

CONTEXT, MAX_INPUT, MAX_OUTPUT = 512, 300, 6
CAPPED = "X-Ullage-Max-Output-Tokens"
# The model's own template shows nothing but the messages' content.
TEMPLATE = """\
{% if messages[0].role != 'system' %}<|im_start|>system\nYou are brief.<|im_end|>{% endif %}
{% for tool in tools or [] %}Tool: {{ tool | tojson(indent=4) }}{% endfor %}
{% for document in documents or [] %}Document: {{ document.text }}{% endfor %}
{% if reasoning_effort %}Effort: {{ reasoning_effort }}{% endif %}
{% if enable_thinking is defined %}Thinking: {{ enable_thinking }}{% endif %}
{% if tone %}Tone: {{ tone }}{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.reasoning or '' }} {{ message.content or '' }}
{% for call in message.tool_calls or [] %}{{ call.function.name }}
{{ call.function.arguments | tojson }}{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""

SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Oslo"]}}}
FUNCTION = {"name": "weather", "description": "Tells it.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}


def user(content):
    return {"role": "user", "content": content}


def chat(*earlier, **fields):
    return "/v1/chat/completions", lambda text: {"messages": [*earlier, user(text)], **fields}


def responses(*earlier, **fields):
    return "/v1/responses", lambda text: {"input": [*earlier, user(text)], **fields}


def messages(*earlier, **fields):
    return "/v1/messages", lambda text: {"messages": [*earlier, user(text)], **fields}


SHAPES = {
    "chat": chat(),
    "chat with a system prompt": chat({"role": "system", "content": "Sei kurz, 请简短 🙂"}),
    "chat with tools": chat(
        user([{"type": "text", "text": "Weather"}, {"type": "text", "text": "please"}]),
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        tools=[TOOL],
    ),
    "chat with documents": chat(documents=[{"text": "Oslo is wet."}]),
    "chat with template arguments": chat(chat_template_kwargs={"tone": "very dry"}),
    "chat without a generation prompt": chat(add_generation_prompt=False, add_special_tokens=True),
    "completions": ("/v1/completions", lambda text: {"prompt": text}),
    "responses": ("/v1/responses", lambda text: {"instructions": "Be brief.", "input": text}),
    "responses with tools": responses(
        user([{"type": "input_text", "text": "Weather?"}]),
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"role": "assistant", "content": "Let me see."},
        {"type": "function_call", "call_id": "1", **CALL},
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
        tools=[{"type": "function", "strict": False, **FUNCTION}],
    ),
    "messages": messages(system="Be brief."),
    "messages with tools": messages(
        user("Weather?"),
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "weather", "input": {}}],
        },
        user([{"type": "tool_result", "tool_use_id": "1", "content": "Rain"}]),
        tools=[{"name": "weather", "input_schema": SCHEMA}],
    ),
}
# Whether these reach the template depends on the engine's release or flags.
DOUBTFUL_SHAPES = {
    "unused tools": chat(tools=[TOOL], tool_choice="none"),
    "effort": chat(reasoning_effort="low"),
    "reasoning": chat(
        user("Hi"), {"role": "assistant", "content": "Hi", "reasoning_content": "Hm"}
    ),
    "responses with effort": responses(reasoning={"effort": "low"}),
}
PLAIN = [SHAPES[name] for name in ("chat", "completions", "responses", "messages")]
each_route = pytest.mark.parametrize(("path", "build"), PLAIN, ids=[path for path, _ in PLAIN])


@pytest.fixture(scope="module")
def engine(installed_vllm, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    flags = ("--enable-auto-tool-choice", "--tool-call-parser=hermes")
    with serve(f"--chat-template={template}", *flags, installation=installed_vllm) as engine:
        yield engine


def client_of(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="module")
def direct(engine):
    with client_of(engine) as client:
        yield client


@pytest.fixture(scope="module")
def unlimited(engine):
    with gateway_before(engine) as gateway, client_of(gateway) as client:
        yield client


@pytest.fixture(scope="module")
def limited(engine):
    flags = (f"--max-input-tokens={MAX_INPUT}", f"--max-output-tokens={MAX_OUTPUT}")
    with gateway_before(engine, *flags) as gateway, client_of(gateway) as client:
        yield client


def post(client, path, body, output_tokens=1):
    """For bodies and routes that the client has no method for."""
    limit = dict.fromkeys(ROUTES[path].output_fields[-1:], output_tokens) if path in ROUTES else {}
    with openai.DefaultHttpxClient(trust_env=False) as http:
        return http.post(client.base_url.join(path), json={"model": MODEL_ID, **limit, **body})


def usage_of(answer):
    assert answer.status_code == 200, answer.text
    return read_usage(answer.content[-TAIL_BYTES:])


def of_length(direct, path, build, tokens):
    """A request that the engine's own usage puts at `tokens`."""
    shortest = usage_of(post(direct, path, build("go"))).prompt_tokens
    return build("go" + " go" * (tokens - shortest))


def test_the_client_gets_the_engines_own_answers_streamed_and_not(direct, unlimited):
    def answers(client):
        common = {"model": MODEL_ID, "temperature": 0, "extra_body": {"novel": {"field": 1}}}
        chat = {"messages": [user("Name a city.")], "max_tokens": 4, **common}
        completion = {"prompt": "Oslo is", "max_tokens": 4, **common}
        response = {"input": "Name a city.", "max_output_tokens": 4, **common}
        chunks = client.chat.completions.create(**chat, stream=True)
        pieces = client.completions.create(**completion, stream=True)
        events = list(client.responses.create(**response, stream=True))
        return [
            [model.id for model in client.models.list()],
            client.chat.completions.create(**chat).choices[0].message.content,
            "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
            client.completions.create(**completion).choices[0].text,
            "".join(piece.choices[0].text for piece in pieces),
            client.responses.create(**response).output_text,
            "".join(event.delta for event in events if event.type == "response.output_text.delta"),
            events[-1].type,
        ]

    expected = answers(direct)
    assert all(expected)
    assert answers(unlimited) == expected


@each_route
def test_the_end_and_the_usage_of_each_stream_are_recognised(unlimited, path, build):
    body = build("Count to ten: one, two,") | {"temperature": 0}
    whole = post(unlimited, path, body, 3)
    counted = whole.json()["usage"]
    options = {"stream": True, "stream_options": {"include_usage": True}}
    streamed = post(unlimited, path, body | options, 3)
    assert b"event: error" not in streamed.content
    assert ends_stream(ROUTES[path], streamed.content[-200:])
    assert not ends_stream(ROUTES[path], streamed.content.partition(b"\n\n")[0] + b"\n\n")
    for usage in (usage_of(whole), usage_of(streamed)):
        assert usage.prompt_tokens == counted.get("prompt_tokens", counted.get("input_tokens"))
        assert usage.output_tokens == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_is_called(unlimited, stream):
    call = json.dumps({"name": "weather", "arguments": {}})
    answer = unlimited.chat.completions.create(
        model=MODEL_ID,
        messages=[user("Weather?")],
        tools=[TOOL],
        # So small a model calls no tool of its own accord.
        extra_body={"structured_outputs": {"choice": [f"<tool_call>{call}</tool_call>"]}},
        max_tokens=60,
        stream=stream,
    )
    parts = [c.choices[0].delta for c in answer] if stream else [answer.choices[0].message]
    assert "weather" in [call.function.name for part in parts for call in part.tool_calls or []]


def test_counting_routes_pass_whatever_the_limit(direct, limited):
    text = "go " * 400
    for path, body in {
        "/tokenize": {"prompt": text},
        "/detokenize": {"tokens": [500] * 400},
        "/v1/messages/count_tokens": {"messages": [user(text)]},
    }.items():
        answer = post(limited, path, body)
        assert (answer.status_code, answer.json()) == (200, post(direct, path, body).json())


@pytest.mark.parametrize(("path", "build"), SHAPES.values(), ids=SHAPES)
def test_the_input_limit_holds_to_the_token_of_the_engines_usage(direct, limited, path, build):
    longest = post(limited, path, of_length(direct, path, build, MAX_INPUT))
    assert usage_of(longest).prompt_tokens == MAX_INPUT
    refused = post(limited, path, of_length(direct, path, build, MAX_INPUT + 1))
    assert refused.status_code == 400
    error = refused.json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert re.findall(r"\d+", error["message"]) == [str(MAX_INPUT), str(MAX_INPUT + 1)]


@pytest.mark.parametrize(("path", "build"), DOUBTFUL_SHAPES.values(), ids=DOUBTFUL_SHAPES)
def test_doubtful_fields_get_no_request_refused_and_no_long_one_past(direct, limited, path, build):
    longest = post(limited, path, of_length(direct, path, build, MAX_INPUT))
    assert usage_of(longest).prompt_tokens == MAX_INPUT
    refused = post(limited, path, build("go " * MAX_INPUT))
    assert refused.json()["error"]["code"] == "context_length_exceeded"


def test_the_context_ends_where_the_engine_says(direct, unlimited):
    path, build = SHAPES["chat"]
    longest, too_long = (of_length(direct, path, build, n) for n in (CONTEXT - 1, CONTEXT))
    assert usage_of(post(unlimited, path, longest)).prompt_tokens == CONTEXT - 1
    assert post(direct, path, too_long).status_code == 400
    with pytest.raises(openai.BadRequestError, match="maximum context length is 512") as raised:
        unlimited.chat.completions.create(model=MODEL_ID, **too_long)
    assert raised.value.code == "context_length_exceeded"


def test_a_truncated_prompt_passes(limited):
    body = {"prompt": "go " * 2000, "truncate_prompt_tokens": 20}
    assert usage_of(post(limited, "/v1/completions", body)).prompt_tokens == 20


@each_route
@pytest.mark.parametrize("asked", [100, "100", None])
def test_output_ends_at_the_cap(limited, path, build, asked):
    body = build("Count to fifty: one, two, three,") | {"temperature": 0, "min_tokens": 50}
    answer = post(limited, path, body, asked)
    if path == "/v1/messages" and asked is None:
        assert answer.json()["error"]["type"] == "invalid_request_error"
    else:
        assert usage_of(answer).output_tokens == int(answer.headers[CAPPED]) == MAX_OUTPUT


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 1.0, "n": "2", "stream": "no"},
        {"max_tokens": True, "model": None, "best_of": "any"},
        {"max_tokens": 1.5},
        {"max_tokens": -1},
        {"n": 0},
        {"stream": "perhaps"},
        {"truncate_prompt_tokens": -2},
        {"messages": [user(5)]},
        {"messages": [user({"odd": 1})]},
        {"messages": "hi"},
    ],
    ids=json.dumps,
)
def test_types_are_judged_as_the_engine_judges_them(direct, limited, fields):
    body = {"messages": [user("Hi")]} | fields
    statuses = {post(each, "/v1/chat/completions", body).status_code for each in (direct, limited)}
    assert len(statuses) == 1


def test_invocations_is_out_of_reach(direct, unlimited):
    body = {"prompt": "Hi", "max_tokens": 1}
    assert post(direct, "/invocations", body).status_code == 200
    assert post(unlimited, "/invocations", body).status_code == 404


@pytest.mark.parametrize("stream", [True, False])
def test_a_disconnect_frees_the_engine(engine, unlimited, stream):
    before = load_of(engine).generated_tokens_total
    request = {"model": MODEL_ID, "prompt": "Hi", "max_tokens": 500}
    request["extra_body"] = {"ignore_eos": True}
    if stream:
        with unlimited.completions.create(**request, stream=True) as pieces:
            next(pieces)
    else:
        with pytest.raises(openai.APITimeoutError):
            unlimited.completions.create(**request, timeout=1.5)
    wait_until("the engine to be idle", lambda: not load_of(engine).running_requests, 120, 0.1)
    assert 0 < load_of(engine).generated_tokens_total - before < 400
