import json

import pytest

from ullage.gateway.http.errors import Rejection, error_body, error_event
from ullage.gateway.http.routes import ROUTES
from ullage.gateway.proxy.readers import ends_stream, read_usage

CHAT, RESPONSES, MESSAGES = (
    ROUTES[f"/v1/{p}"] for p in ("chat/completions", "responses", "messages")
)


@pytest.mark.parametrize(
    ("route", "tail", "ended"),
    [
        (CHAT, b'"}]}\n\ndata: [DONE]\n\n', True),
        (CHAT, b'data: {"content":"data: [DONE]', False),
        (CHAT, b'data: {"choices":[]}\n\n', False),
        (CHAT, b"", False),
        (RESPONSES, b'cut"},"sequence_number":9,"type":"response.completed"}\n\n', True),
        (RESPONSES, b'data: {"type":"response.completed","response":{"id', False),
        (RESPONSES, b'data: {"delta":"\\"type\\":\\"response.completed\\""}\n\n', False),
        (MESSAGES, b'event: message_stop\ndata: {"type":"message_stop"}\n\n', True),
        (MESSAGES, b'event: message_delta\ndata: {"type":"message_delta"}\n\n', False),
    ],
)
def test_a_stream_ends_only_with_its_closing_event(route, tail, ended):
    assert ends_stream(route, tail) is ended


@pytest.mark.parametrize(
    ("tail", "usage"),
    [
        (b'\xa9"}],"usage":{"prompt_tokens":7,"completion_tokens":3},"x":null}', (7, 3)),
        (b'"usage": {"prompt_tokens": 7, "completion_tokens": null}}', (7, 0)),
        (
            b'"usage":{"input_tokens":7,"details":{"output_tokens":1},"output_tokens":3}',
            (7, 3),
        ),
        (
            b'"usage":{"input_tokens":2,"cache_read_input_tokens":5,"output_tokens":3}',
            (7, 3),
        ),
        (b'"usage":null}', None),
        (b'"usage":{"prompt_tokens":7', None),
        (b'"usage":{"prompt_tokens":"7"}', None),
        (json.dumps({"content": '"usage":{"prompt_tokens":7}'}).encode(), None),
    ],
)
def test_usage_is_read_from_the_tail(tail, usage):
    assert read_usage(tail) == usage


def test_errors_take_the_shape_of_their_route():
    rejection = Rejection(429, "queue_full", "Busy.")
    error = {"message": "Busy.", "type": "rate_limit_error", "code": "queue_full"}
    assert json.loads(error_body(None, rejection)) == {"error": error | {"param": None}}
    assert json.loads(error_body(MESSAGES, rejection)) == {"type": "error", "error": error}


@pytest.mark.parametrize(
    ("route", "start"), [(CHAT, b""), (RESPONSES, b"event: error\n"), (MESSAGES, b"event: error\n")]
)
def test_an_error_event_is_one_whole_event(route, start):
    event = error_event(route, Rejection(502, "replica_lost", "Two\nlines."))
    data = event.removeprefix(start + b"data: ").removesuffix(b"\n\n")
    assert b"\n" not in data
    assert json.loads(data)["error"]["message"] == "Two\nlines."
