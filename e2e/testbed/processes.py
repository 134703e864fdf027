"""Running programs, briefly or as daemons, with their output in the error when they fail."""

import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from testbed.errors import TestbedError
from testbed.waiting import WaitTimeout, wait_until

T = TypeVar("T")
Command = Sequence[str | Path]


def run(
    command: Command,
    *,
    stdin: str | None = None,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Return what the command printed; after an unchecked failure, its error output too."""
    try:
        result = subprocess.run(
            command,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            cwd=cwd,
        )
    except OSError as error:
        raise TestbedError(f"Cannot run {command[0]}: {error.strerror}.") from error
    if result.returncode == 0:
        return result.stdout
    if not check:
        return result.stdout + result.stderr
    shown = shlex.join([Path(command[0]).name, *map(str, command[1:])])
    output = tail(result.stdout + result.stderr, 40)
    raise TestbedError(f"`{shown}` failed with status {result.returncode}:\n{output}")


def tail(text: str, lines: int) -> str:
    return "\n".join(text.splitlines()[-lines:])


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def dying_with_parent(command: Command) -> Command:
    """On Linux, have the kernel kill the command when the thread that starts it is gone."""
    setpriv = shutil.which("setpriv")
    return [setpriv, "--pdeathsig", "KILL", "--", *command] if setpriv else command


class Daemons:
    """Programs that run until the block ends, each with a log file. Their state is disposable."""

    def __init__(self, log_dir: Path) -> None:
        log_dir.mkdir(parents=True, exist_ok=True)
        self._log_dir = log_dir
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._launchers: dict[str, Callable[[BinaryIO], subprocess.Popen[bytes]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()

    def start(
        self,
        name: str,
        command: Command,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._log_path(name).write_bytes(b"")
        self._launchers[name] = lambda log: subprocess.Popen(
            dying_with_parent(command),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C must leave them up for the caller's clean-up
        )
        self.restart(name)

    def stop(self, name: str) -> None:
        if process := self._processes.pop(name, None):
            process.kill()
            process.wait()

    def restart(self, name: str) -> None:
        self.stop(name)
        with self._log_path(name).open("ab") as log:
            self._processes[name] = self._launchers[name](log)

    def log(self, name: str) -> str:
        return self._log_path(name).read_text(errors="replace")

    def check(self) -> None:
        for name, process in self._processes.items():
            if (status := process.poll()) is not None:
                raise TestbedError(f"{name} ended with status {status}.\n{self._log_tail(name)}")

    def wait_for(self, name: str, probe: Callable[[], T | None], timeout_seconds: float = 120) -> T:
        """Wait for one program to be ready, and fail at once if any has died."""

        def checked_probe() -> T | None:
            self.check()
            return probe()

        try:
            return wait_until(f"{name} to be ready", checked_probe, timeout_seconds, 0.1)
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}\n{self._log_tail(name)}") from None

    def _log_path(self, name: str) -> Path:
        return self._log_dir / f"{name}.log"

    def _log_tail(self, name: str) -> str:
        return f"The end of {self._log_path(name)}:\n{tail(self.log(name), 15)}"
