"""Plain HTTP, for what the `openai` client would hide."""

import http.client
import json
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from contract.engines import API_KEY, MODEL

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Say hello."}]


def chat(**fields):
    return {"model": MODEL, "messages": HELLO, "temperature": 0} | fields


def completion(**fields):
    return {"model": MODEL, "prompt": "Once upon a time", "temperature": 0} | fields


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
        response = connection.getresponse()
        return {
            "status": response.status,
            "content_type": response.getheader("Content-Type"),
            "body": response.read().decode(),
        }


def events(stream_text):
    """The payloads of a stream, which must be whole `data:` events and nothing else."""
    *frames, rest = stream_text.split("\n\n")
    assert rest == ""
    assert all(frame.startswith("data: ") and "\n" not in frame for frame in frames)
    payloads = [frame.removeprefix("data: ") for frame in frames]
    return [payload if payload == "[DONE]" else json.loads(payload) for payload in payloads]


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
