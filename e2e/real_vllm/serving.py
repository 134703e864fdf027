"""Run an engine on loopback for the length of a block."""

import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from real_vllm.install import CPU_ENVIRONMENT, Installation, ensure_vllm
from real_vllm.steps import make_world_readable, report
from testbed.cache import cached_folder
from testbed.errors import TestbedError
from testbed.processes import Command, dying_with_parent, free_ports, tail
from testbed.waiting import WaitTimeout, wait_until

MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
# On CPU the utilization is a share of all RAM, so the cache is always bounded in bytes.
SMALL_CACHE_FLAGS = (
    "--enforce-eager",
    "--max-model-len=512",
    "--max-num-seqs=8",
    "--block-size=32",
    "--num-gpu-blocks-override=24",
    "--kv-cache-memory-bytes=64M",
)
_START_TIMEOUT_SECONDS = 540


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log_path: Path

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def is_healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/health", timeout=5):
                return True
        except OSError:
            return False

    def wait_until_healthy(self) -> None:
        def probe() -> bool:
            if (status := self.process.poll()) is not None:
                raise TestbedError(f"The engine ended with status {status}:\n{self.log_tail()}")
            return self.is_healthy()

        try:
            wait_until("the engine to be healthy", probe, _START_TIMEOUT_SECONDS, 0.05)
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}\n{self.log_tail()}") from None

    def log_tail(self) -> str:
        return tail(self.log(), 120)


def ensure_model() -> Path:
    """The test model as a plain, world-readable folder that can be mounted into a pod."""

    def download(folder: Path) -> None:
        report(f"downloading {MODEL_ID} ...")
        try:
            files = ["*.json", "*.safetensors", "merges.txt"]
            snapshot_download(MODEL_ID, local_dir=folder, allow_patterns=files)
        except Exception as error:  # the hub's errors share no base class with the network's
            raise TestbedError(f"Cannot download {MODEL_ID}: {error}") from error
        shutil.rmtree(folder / ".cache", ignore_errors=True)
        make_world_readable(folder)

    return cached_folder(f"models/{MODEL_ID.partition('/')[2]}", download)


def serve(
    *flags: str, installation: Installation | None = None, wait: bool = True
) -> AbstractContextManager[Server]:
    """Real vLLM serving `MODEL_ID` with `SMALL_CACHE_FLAGS`, over which `flags` win."""
    executable = (installation or ensure_vllm()).executable
    defaults = (*SMALL_CACHE_FLAGS, f"--served-model-name={MODEL_ID}")
    environment = CPU_ENVIRONMENT | {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return launch([executable, "serve", ensure_model(), *defaults, *flags], environment, wait=wait)


@contextmanager
def launch(
    command: Command, environment: Mapping[str, str], *, wait: bool = True
) -> Iterator[Server]:
    """Run any command that takes vLLM's --host and --port, and end it with all its children."""
    (port,) = free_ports(1)
    with tempfile.NamedTemporaryFile(prefix="engine-", suffix=".log") as log:
        process = subprocess.Popen(
            dying_with_parent([*command, "--host=127.0.0.1", f"--port={port}"]),
            env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
        try:
            if wait:
                server.wait_until_healthy()
            yield server
        except OSError as error:
            error.add_note(f"The end of the engine's log:\n{server.log_tail()}")
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
