"""Plain HTTP, for what the `openai` client would hide."""

import http.client
import json
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from contract.engines import API_KEY, MODEL

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
INVOCATIONS = "/invocations"
HELLO = [{"role": "user", "content": "Say hello."}]
WEATHER = {
    "name": "weather",
    "description": "The weather in a city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
TOOLS = [{"type": "function", "function": WEATHER}]


def chat(**fields):
    return {"model": MODEL, "messages": HELLO, "temperature": 0} | fields


def completion(**fields):
    return {"model": MODEL, "prompt": "Once upon a time", "temperature": 0} | fields


def response(**fields):
    return {"model": MODEL, "input": HELLO[0]["content"], "temperature": 0} | fields


def message(**fields):
    return chat(max_tokens=2) | fields


def token_ids(count, first=100):
    """A prompt of the same length under any tokenizer; `first` keeps prefixes from being shared."""
    return list(range(first, first + count))


def exactly(tokens):
    return {"max_tokens": tokens, "ignore_eos": True}


@contextmanager
def sent(server, path, body=None, headers=None):
    """A connection that has sent a GET, or with a body a POST."""
    defaults = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
    payload = body if body is None or isinstance(body, str) else json.dumps(body)
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=300)
    with closing(connection):
        method = "GET" if body is None else "POST"
        connection.request(method, path, payload, defaults | (headers or {}))
        yield connection


def exchange(server, path, body=None, headers=None):
    with sent(server, path, body, headers) as connection:
        reply = connection.getresponse()
        return {
            "status": reply.status,
            "content_type": reply.getheader("Content-Type"),
            "body": reply.read().decode(),
        }


def answer_to(server, path, body, headers=None):
    reply = exchange(server, path, body, headers)
    assert reply["status"] == 200, reply["body"]
    return json.loads(reply["body"])


def events(stream_text):
    """The payloads of a stream, which must be whole `data:` events and nothing else."""
    *frames, rest = stream_text.split("\n\n")
    assert rest == ""
    assert all(frame.startswith("data: ") and "\n" not in frame for frame in frames)
    payloads = [frame.removeprefix("data: ") for frame in frames]
    return [payload if payload == "[DONE]" else json.loads(payload) for payload in payloads]


def named_events(stream_text):
    """The payloads of a stream in which each event is named for its payload's type."""
    *frames, rest = stream_text.split("\n\n")
    assert rest == ""
    payloads = []
    for frame in frames:
        name, data = frame.split("\ndata: ")
        payloads.append(json.loads(data))
        assert name == f"event: {payloads[-1]['type']}"
    return payloads


class Page:
    """One reading of /metrics."""

    def __init__(self, text):
        self.text = text
        self.families = {family.name: family for family in text_string_to_metric_families(text)}
        self._samples = [sample for family in self.families.values() for sample in family.samples]

    def samples(self, name):
        return [sample for sample in self._samples if sample.name == f"vllm:{name}"]

    def value(self, name, **labels):
        (sample,) = [s for s in self.samples(name) if labels.items() <= s.labels.items()]
        return sample.value

    @property
    def load(self):
        return self.value("num_requests_running"), self.value("num_requests_waiting")


def scrape(server):
    return Page(exchange(server, "/metrics")["body"])
