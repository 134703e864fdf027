"""Each test starts an engine of its own, so each checks a whole story."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from contract.wire import CHAT, COMPLETIONS, chat, completion, events, exactly, exchange, sent
from testbed.waiting import wait_until

pytestmark = pytest.mark.integration

EXIT_SECONDS = 500


def port_is_closed(server):
    address = urlsplit(server.url)
    with socket.socket() as probe:
        return probe.connect_ex((address.hostname, address.port)) != 0


def test_an_unknown_flag_ends_the_engine_with_status_two(engines):
    with engines.start("--no-such-flag", wait=False) as server:
        assert server.process.wait(EXIT_SECONDS) == 2
        assert "unrecognized arguments: --no-such-flag" in server.log()


def test_a_cache_of_exactly_one_context_is_a_block_short_and_the_port_never_opens(engines):
    def ended():
        if not port_is_closed(server):
            pytest.fail("the port opened")
        return server.process.poll() is not None

    with engines.start("--num-gpu-blocks-override=16", wait=False) as server:
        wait_until("the engine to give up", ended, EXIT_SECONDS, 0.05)
        assert server.process.returncode == 1
        assert "To serve at least one request" in server.log()
        assert "estimated maximum model length is 480" in server.log()


def test_sigterm_with_a_timeout_finishes_streams_and_fails_newcomers_while_healthy(engines):
    def refusal():
        reply = exchange(server, CHAT, chat(max_tokens=1))
        return reply["status"] != 200 and reply

    body = completion(stream=True, stream_options={"include_usage": True}, **exactly(250))
    with engines.start("--shutdown-timeout=300") as server:
        with sent(server, COMPLETIONS, body) as connection:
            stream = connection.getresponse()
            start = stream.readline()
            server.process.terminate()
            reply = wait_until("a newcomer to be refused", refusal, 60, 0.02)
            assert reply["status"] == json.loads(reply["body"])["error"]["code"] == 500
            assert server.is_healthy()
            *_, totals, last = events((start + stream.read()).decode())
        assert (totals["usage"]["completion_tokens"], last) == (250, "[DONE]")
        assert server.process.wait(EXIT_SECONDS) == 0


@pytest.mark.parametrize("flags", [[], ["--shutdown-timeout=1"]], ids=["none", "too short"])
def test_sigterm_without_enough_timeout_never_finishes_a_stream(engines, flags):
    """It nearly always hangs. vLLM kills its core at once, and seldom ends the stream first."""
    with engines.start(*flags) as server:
        with sent(server, COMPLETIONS, completion(stream=True, **exactly(500))) as connection:
            stream = connection.getresponse()
            stream.readline()
            server.process.terminate()
            wait_until("the port to close", lambda: port_is_closed(server), 60, 0.05)
            connection.sock.settimeout(1)
            try:
                rest = stream.read().decode()
            except TimeoutError:
                assert server.process.poll() is None
            else:
                assert engines.real, "the simulator plays the worse case"
                assert '"finish_reason":"length"' not in rest
        assert server.process.wait(EXIT_SECONDS) == 0
