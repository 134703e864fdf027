"""The gateway as a process of its own."""

import asyncio
import json
import resource
import signal
import sys

import pytest

from gateway.engines import STREAM
from gateway.rig import chat, raw_post, until
from ullage.process.open_files import raise_open_file_limit

# With the soft limit that most shells and many containers start with.
WITH_FEW_FILES = (
    "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (1024, r.getrlimit(r.RLIMIT_NOFILE)[1]));"
    "from ullage.cli import main; main()"
)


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
