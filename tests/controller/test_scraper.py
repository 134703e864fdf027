import asyncio

from controller.world import World
from ullage.controller.observe import scraper
from ullage.manifests import engine_pod

METRICS = (
    b"vllm:num_requests_running 1\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc 0.5\n"
)


async def test_a_pod_that_hung_is_not_waited_for_again_and_is_read_once_it_answers(monkeypatch):
    answers = False

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        if answers:
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + METRICS)
        else:
            await reader.read()
        writer.close()

    pod = World().reconcile().engine("a", ready_at=0)
    pod.raw["status"]["podIP"] = "127.0.0.1"
    reading = scraper.Scraper()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        monkeypatch.setattr(engine_pod, "PORT", server.sockets[0].getsockname()[1])
        monkeypatch.setattr(scraper, "_SHORT_TIMEOUT_FOR_SECONDS", 3600)
        for whole_seconds in (0.01, 3600):
            monkeypatch.setattr(scraper, "_TIMEOUT_SECONDS", whole_seconds)
            read = await asyncio.wait_for(reading.scrape([pod]), 30)
            assert (read.loads, read.engine_errors) == (
                {},
                {"a": "/metrics did not answer in time"},
            )
        answers = True
        monkeypatch.setattr(scraper, "_SHORT_TIMEOUT_SECONDS", 30)
        loads = (await reading.scrape([pod])).loads
        await reading.aclose()
    assert loads["a"].running_requests == 1
