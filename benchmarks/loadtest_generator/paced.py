"""A server that runs no model, and gives every request the same pace however many there are."""

import argparse
import asyncio
import json
import re
import time
from contextlib import closing, suppress

import uvloop

FIRST_TOKEN_SECONDS = 0.2
BETWEEN_TOKENS_SECONDS = 0.02

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_ANSWERS = {b"/health": b"", b"/v1/models": b'{"data":[{"id":"paced"}]}'}
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
# As long as vLLM's, with the usage in every event, since the test asks for that.
_EVENT = (
    b'data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk",'
    b'"created":1700000000,"model":"paced","choices":[{"index":0,"delta":{"content":" word"},'
    b'"logprobs":null,"finish_reason":%b,"token_ids":null}],'
    b'"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}}\n\n'
)


def due_seconds(token: int) -> float:
    """After the request arrived. The first token is 1."""
    return FIRST_TOKEN_SECONDS + (token - 1) * BETWEEN_TOKENS_SECONDS


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def _stream(writer: asyncio.StreamWriter, prompt_tokens: int, output_tokens: int) -> None:
    arrived_at = time.perf_counter()
    writer.write(_STREAM_HEAD)
    for token in range(1, output_tokens + 1):
        await asyncio.sleep(arrived_at + due_seconds(token) - time.perf_counter())
        if writer.is_closing():
            return
        reason = b'"length"' if token == output_tokens else b"null"
        writer.write(_chunk(_EVENT % (reason, prompt_tokens, prompt_tokens + token, token)))
    if not writer.is_closing():
        writer.write(_chunk(b"data: [DONE]\n\n") + _chunk(b""))


async def _answer(writer: asyncio.StreamWriter, path: bytes, body: bytes) -> None:
    answer = _ANSWERS.get(path)
    if path in (b"/v1/chat/completions", b"/tokenize"):
        request = json.loads(body)
        words = sum(len(message["content"].split()) for message in request["messages"])
        if path != b"/tokenize":
            await _stream(writer, words, request["max_tokens"])
            return
        answer = b'{"count":%d}' % words
    status, answer = (b"404 Not Found", b"") if answer is None else (b"200 OK", answer)
    writer.write(b"HTTP/1.1 %b\r\ncontent-length: %d\r\n\r\n%b" % (status, len(answer), answer))


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            await _answer(writer, head.split(b" ", 2)[1], body)


async def _serve(host: str, port: int) -> None:
    async with await asyncio.start_server(_converse, host, port, backlog=4096) as server:
        await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    uvloop.run(_serve(**vars(parser.parse_args())))
