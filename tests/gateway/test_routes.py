import asyncio
import gzip
import json
from random import Random

import pytest
from aiohttp import web

from gateway.engines import DONE, STREAM, TOKEN, USAGE, WHOLE
from gateway.rig import CHAT, chat, raw_post
from ullage.gateway.http.routes import ROUTES

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
BODIES = {
    CHAT: chat(tools=[{"type": "function", "function": {"name": "f"}}]),
    "/v1/completions": {"prompt": "a"},
    "/v1/responses": {"input": "a"},
    "/v1/messages": chat(),
    "/v1/embeddings": {"input": "a"},
}


@pytest.mark.parametrize("path", [path for path, route in ROUTES.items() if route.takes_cache])
async def test_a_request_and_its_answer_pass_byte_for_byte(rig, path):
    engine = await rig.serving()
    body = json.dumps(BODIES[path] | {"model": "m", "unknown": ["é", 1.50]}, indent=3).encode()
    reply = await rig.http.post(rig.url + path, data=body)
    assert (reply.status, await reply.read()) == (200, WHOLE)
    assert reply.headers["X-Engine"] == "yes"
    assert (engine.seen[0].target, engine.seen[0].body) == (path, body)


async def test_models_and_tokenize_pass_while_the_queue_is_full(rig):
    engine = await rig.serving(max_num_seqs=1, max_requests=0)
    held = await rig.post(stream=True, act="pause")
    assert await rig.status() == 429
    assert (await (await rig.get("/v1/models")).json())["data"][0]["id"] == "m"
    assert await rig.status("/tokenize") == 200
    engine.release.set()
    assert await held.read() == STREAM


@pytest.mark.parametrize(
    "stream",
    [STREAM, STREAM.replace(b"\n", b"\r\n"), b": ping\n\n" + STREAM, STREAM[:-1]],
    ids=["plain", "crlf", "comment", "no last blank line"],
)
@pytest.mark.parametrize("part_bytes", [31, 59, 10_000])
async def test_a_stream_passes_however_it_is_cut_into_chunks(rig, stream, part_bytes):
    engine = await rig.serving()
    parts = [stream[start : start + part_bytes] for start in range(0, len(stream), part_bytes)]
    engine.act = lambda request, _: engine.begin(request, *parts)
    assert await (await rig.post(stream=True)).read() == stream


@pytest.mark.parametrize("seed", range(4))
async def test_a_stream_passes_however_its_chunks_are_cut_into_packets(rig, seed):
    engine, random = await rig.serving(), Random(seed)
    events = [b"data: %d\n\n" % 7**number for number in range(30)] + [USAGE, DONE]
    packets = [b"HTTP/1.1 103 Early Hints\r\n\r\n", STREAM_HEAD]
    for event in [*events, b""]:
        chunk = b"%x\r\n%b\r\n" % (len(event), event)
        cut = random.choice([0, 0, 0, random.randrange(len(chunk)), len(chunk) - 2])
        if random.random() < 0.2:
            chunk, cut = packets.pop() + chunk, 0
        packets += filter(None, [chunk[:cut], chunk[cut:]])

    async def act(request, asked):
        for packet in packets:
            request.transport.write(packet)
            await asyncio.sleep(0.001)
        await engine.cut(request)

    engine.act = act
    assert await (await rig.post(stream=True)).read() == b"".join(events)
    assert await rig.metric("input_tokens_sum") == 90


async def test_requests_in_a_row_share_a_connection_to_the_engine(rig):
    engine, peers = await rig.serving(), set()

    def act(request, asked):
        peers.add(request.transport.get_extra_info("peername"))
        return engine.answer(request, asked)

    engine.act = act
    assert [await rig.status(stream=stream) for stream in (True, False, True)] == [200] * 3
    assert len(peers) == 1


async def test_a_token_is_passed_on_before_the_next_exists(rig):
    engine = await rig.serving()
    reply = await rig.post(stream=True, act="pause")
    assert await reply.content.readexactly(len(TOKEN)) == TOKEN
    engine.release.set()
    assert (await reply.read()).endswith(DONE)


async def test_large_bodies_events_and_answers_pass(rig):
    engine = await rig.serving()
    large = b"x" * 3_000_000
    stream = b"data: " + large + b"\n\n" + DONE

    async def act(request, asked):
        return (
            await engine.begin(request, stream) if asked.get("stream") else web.Response(body=large)
        )

    engine.act = act
    assert await (await rig.post(stream=True)).read() == stream
    assert await (await rig.post(padding=large.decode()[:900_000])).read() == large
    assert json.loads(engine.seen[1].body)["padding"] == "x" * 900_000


async def test_nothing_else_reaches_the_engine(rig):
    engine = await rig.serving()
    for target in (
        "/invocations",
        "/sleep",
        "/v1/load_lora_adapter",
        "/v1/chat/completions/",
        "/v1/chat/completions/batch",
        "/v1/chat/completions/../../../invocations",
        "/v1/../v1/chat/completions",
        "/v1/./chat/completions",
        "/v1/chat%2Fcompletions",
        "/v1/%63hat/completions",
        "/V1/chat/completions",
        "//v1/chat/completions",
        "/v1/chat/completions;x",
        "/invocations?/v1/chat/completions",
        f"{engine.url}/invocations",
    ):
        assert await rig.raw_status(raw_post(chat(), target=target)) == 404, target
    for method in ("GET", "PUT", "DELETE", "HEAD", "OPTIONS", "TRACE"):
        reply = await rig.http.request(method, rig.url + CHAT)
        assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    assert await rig.status("/v1/models") == 405
    assert (
        await rig.raw_status(f"CONNECT {engine.name} HTTP/1.1\r\nHost: x\r\n\r\n".encode()) == 404
    )
    assert engine.seen == []


async def test_a_query_and_an_absolute_target_change_nothing(rig):
    other = await rig.engine()
    engine = await rig.serving()
    for target in (f"{CHAT}?beta=true", other.url + CHAT):
        assert await rig.raw_status(raw_post(chat(), target=target)) == 200
    assert [seen.target for seen in engine.seen] == [CHAT, CHAT]
    assert other.seen == []


async def test_headers_for_one_hop_stop_and_the_rest_pass(rig):
    engine = await rig.serving()
    sent = ["Connection: X-Hop, Upgrade", "X-Hop: 1", "Upgrade: h2c", "Proxy-Authorization: a"]
    sent += ["TE: trailers", "Accept-Encoding: gzip", "traceparent: 00-1", "X-Name: Zo\xeb"]
    reader, _ = await rig.connect(raw_post(chat(), *sent))
    head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    assert b"Keep-Alive" not in head
    arrived = engine.seen[0].headers
    assert (arrived["traceparent"], arrived["Accept-Encoding"]) == ("00-1", "identity")
    assert arrived["Host"] == engine.name
    assert not [
        name for name in ("X-Hop", "Upgrade", "Proxy-Authorization", "TE") if name in arrived
    ]


async def test_a_redirect_is_relayed_and_not_followed(rig):
    engine = await rig.serving()

    async def redirect(request, asked):
        return web.Response(status=307, headers={"Location": "/invocations"})

    engine.act = redirect
    assert await rig.raw_status(raw_post(chat())) == 307
    assert len(engine.seen) == 1


async def test_the_gateways_client_adds_and_changes_nothing(rig, monkeypatch):
    other, packed = await rig.engine(), gzip.compress(WHOLE)
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    engine = await rig.engine()
    # A cookie jar would pass over a numeric address.
    engine.url = engine.url.replace("127.0.0.1", "localhost")
    await rig.start(engine)

    async def act(request, asked):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip", "Set-Cookie": "a=b"})

    engine.act = act
    for _ in range(2):
        reader, _ = await rig.connect(raw_post(chat(), "Connection: close"))
        assert (await reader.read()).endswith(b"\r\n\r\n" + packed)
    sent = {"host", "accept-encoding", "x-request-id", "content-type", "content-length"}
    assert [set(map(str.lower, seen.headers)) for seen in engine.seen] == [sent, sent]
    assert other.polls == 0


async def test_a_malformed_request_after_a_good_one_is_refused_without_being_quoted(rig):
    await rig.serving()
    reader, writer = await rig.connect(raw_post(chat()))
    await reader.readuntil(WHOLE)
    writer.write(b"secret nonsense\r\n\r\n")
    answer = await reader.read()
    assert (b"malformed_http" in answer, b"secret" in answer) == (True, False)


async def test_a_client_that_asks_first_is_invited_to_send_its_body(rig):
    engine = await rig.serving()
    head, _, body = raw_post(chat(), "Expect: 100-continue").partition(b"\r\n\r\n")
    reader, writer = await rig.connect(head + b"\r\n\r\n")
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(body)
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    assert "Expect" not in engine.seen[0].headers


async def test_an_http_1_0_client_gets_its_stream(rig):
    await rig.serving()
    reader, _ = await rig.connect(raw_post(chat(stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert (await reader.read()).endswith(b"\r\n\r\n" + STREAM)


async def test_a_compressed_body_is_refused_unopened(rig):
    await rig.serving()
    body = gzip.compress(json.dumps(chat()).encode())
    assert await rig.raw_status(raw_post(body, "Content-Encoding: gzip")) == 415


async def test_the_engine_answers_a_browsers_preflight_and_refusals_are_readable(rig, tmp_path):
    (tmp_path / "ana").write_text("secret-1")
    await rig.serving(api_keys=tmp_path)
    origin = {"Origin": "https://app.example"}
    asking = origin | {"Access-Control-Request-Method": "POST"}
    reply = await rig.http.options(rig.url + CHAT, headers=asking)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, origin["Origin"])
    reply = await rig.post(headers=origin)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (401, "*")


async def test_a_sane_request_id_is_kept_and_any_other_replaced(rig):
    engine = await rig.serving()
    given = [{"X-Request-Id": "job-7"}, {"X-Request-Id": "a b"}, {"X-Request-Id": "a" * 200}, {}]
    ids = [(await rig.post(headers=headers)).headers["X-Request-Id"] for headers in given]
    assert ids == [seen.headers["X-Request-Id"] for seen in engine.seen]
    assert ids[0] == "job-7"
    assert len({each for each in ids[1:] if len(each) == 32}) == 3


async def test_a_header_says_when_the_output_was_capped(rig):
    engine = await rig.serving(max_output_tokens=100)
    assert "X-Ullage-Max-Output-Tokens" not in (await rig.post(max_tokens=100)).headers
    reply = await rig.post(max_tokens=101, stream=True)
    assert reply.headers["X-Ullage-Max-Output-Tokens"] == "100"
    assert json.loads(engine.seen[1].body)["max_tokens"] == 100


async def test_a_long_prompt_is_refused_even_when_the_engine_has_a_key_of_its_own(rig):
    engine = await rig.engine(key="secret-engine")
    await rig.start(engine)
    reply = await rig.post(messages=[{"role": "user", "content": "word " * 5000}])
    assert reply.status == 400
    assert "4096" in (await reply.json())["error"]["message"]
    assert engine.seen == []


async def test_with_an_admin_port_only_health_stays_on_the_main_one(rig):
    await rig.serving(admin_port=0)
    admin = f"http://127.0.0.1:{rig.gateway.admin_port}"
    paths = ["/health", "/ready", "/metrics", "/report", "/v1/models"]
    assert [(await rig.get(path)).status for path in paths] == [200, 404, 404, 404, 200]
    assert [(await rig.http.get(admin + path)).status for path in paths] == [200] * 4 + [404]


async def test_each_event_is_passed_on_at_once_also_on_a_reused_connection(rig):
    ports, heard = set(), asyncio.Queue()

    async def in_step(request, asked):
        ports.add(request.transport.get_extra_info("peername")[1])
        response = await engine.begin(request)
        for event in (TOKEN, TOKEN, TOKEN, USAGE):
            await response.write(event[:9])
            await response.write(event[9:])
            assert await heard.get() == event
        await response.write_eof(DONE)
        return response

    engine = await rig.engine(act=in_step)
    await rig.start(engine)
    async with asyncio.timeout(20):
        for _ in range(3):
            reply = await rig.post(stream=True)
            while (event := await reply.content.readuntil(b"\n\n")) != DONE:
                heard.put_nowait(event)
            assert await reply.read() == b""
    assert len(ports) == 1
    assert await rig.metric("requests_total", outcome="served") == 3
