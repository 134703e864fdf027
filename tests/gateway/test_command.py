import asyncio
import json
import resource
import signal
import socket
import sys

import pytest
from typer.testing import CliRunner

from gateway.engines import STREAM
from gateway.rig import chat, raw_post, until
from ullage.cli.app import app
from ullage.gateway import server
from ullage.process.open_files import raise_open_file_limit

UPSTREAM = "--upstream=http://127.0.0.1:1"
# With the soft limit that most shells and many containers start with.
WITH_FEW_FILES = (
    "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (1024, r.getrlimit(r.RLIMIT_NOFILE)[1]));"
    "from ullage.cli import main; main()"
)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either --upstream URL or --service"),
        ([UPSTREAM, "--service=a/b"], "either --upstream URL or --service"),
        (["--service=chat"], "is not NAMESPACE/NAME"),
        (["--upstream=localhost:8000"], "is not a URL"),
        (["--upstream=http://localhost:99999"], "is not a URL"),
        (["--upstream=http://me:secret@localhost"], "no password"),
        ([UPSTREAM, "--max-body-size=64"], "--max-body-size: '64' is not a size"),
        ([UPSTREAM, "--queue-max-wait=30"], "--queue-max-wait: '30' is not a duration"),
        ([UPSTREAM, "--stall-timeout=0s"], "at least 1s"),
        ([UPSTREAM, "--max-input-tokens=0"], "--max-input-tokens"),
        ([UPSTREAM, "--port=9", "--admin-port=9"], "must differ"),
        ([UPSTREAM, "--overflow-url=http://127.0.0.1:1/v1"], "--overflow-model"),
        ([UPSTREAM, "--overflow-requests-per-minute=nan"], "above 0"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    result = CliRunner().invoke(app, ["gateway", *flags])
    assert result.exit_code == 2
    assert message in result.output
    assert "secret" not in result.output


def test_a_taken_port_and_missing_keys_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, message in [
            (f"--port={taken.getsockname()[1]}", "address already in use"),
            (f"--api-keys={tmp_path / 'none'}", "--api-keys: cannot read"),
        ]:
            result = CliRunner().invoke(app, ["gateway", UPSTREAM, flag])
            assert (result.exit_code, message in result.output) == (2, True), result.output


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_an_upstream_may_be_written_as_a_client_would(monkeypatch, ending):
    started = []
    monkeypatch.setattr(server, "run_gateway", started.append)
    CliRunner().invoke(app, ["gateway", UPSTREAM + ending])
    assert started[0].upstreams == ("http://127.0.0.1:1",)


async def test_the_process_holds_1200_streams_and_finishes_them_after_sigterm(rig):
    streams = 1200
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 3 * streams:
        pytest.skip("the limit on open files is too low")
    raise_open_file_limit()
    engine = await rig.engine(cache_tokens=10**8)
    flags = ["gateway", f"--upstream={engine.url}", "--port=0", "--queue-max-requests=2000"]
    gateway = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WITH_FEW_FILES, *flags, stderr=asyncio.subprocess.PIPE
    )

    async def stream(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(raw_post(chat(stream=True, act="pause")).replace(b"HTTP/1.1", b"HTTP/1.0"))
        answer = await reader.read()
        writer.close()
        return answer.partition(b"\r\n\r\n")[2]

    try:
        port = int(json.loads(await gateway.stderr.readline())["message"].rpartition(":")[2])
        answers = asyncio.gather(*(stream(port) for _ in range(streams)))
        await until(lambda: engine.open == streams)
        gateway.send_signal(signal.SIGTERM)
        await gateway.stderr.readuntil(b"Draining")
        engine.release.set()
        assert await answers == [STREAM] * streams
        assert b"Traceback" not in await gateway.stderr.read()
        assert await gateway.wait() == 0
    finally:
        if gateway.returncode is None:
            gateway.kill()
