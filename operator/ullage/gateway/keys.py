"""API keys, from files that may change while the gateway runs."""

import codecs
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

from ullage.api.refusal import Refusal
from ullage.api.units import MIB

_log = logging.getLogger(__name__)
_LARGEST_FILE_BYTES = MIB


def fingerprint(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


class ClientKeys:
    """The keys that clients may send. When none can be read, nobody is let in."""

    def __init__(self, path: Path) -> None:
        _require(path, "--api-keys")
        self._path = path
        self._clients: dict[bytes, str] = {}
        self.problem: str | None = None
        self.reload()

    def client_with(self, key: str) -> str | None:
        # Only digests are compared, so the time taken tells nothing about a key.
        return self._clients.get(fingerprint(key))

    def reload(self) -> None:
        try:
            clients = {fingerprint(key): client for client, key in self._entries()}
            cause = None if clients else "holds no key"
        except OSError as error:
            clients, cause = {}, f"cannot be read ({error.strerror})"
        problem = cause and f"Every request is refused: {self._path} {cause}."
        if problem and problem != self.problem:
            _log.warning("%s", problem)
        self._clients, self.problem = clients, problem

    def _entries(self) -> Iterator[tuple[str, str]]:
        if not self._path.is_dir():
            keys = _keys_in(self._path)
            yield from ((f"key-{number}", key) for number, key in enumerate(keys, start=1))
            return
        for file in sorted(self._path.iterdir()):
            # A mounted Secret keeps its bookkeeping under names that begin with a dot.
            if not file.name.startswith(".") and file.is_file():
                try:
                    yield from ((file.name, key) for key in _keys_in(file))
                except FileNotFoundError:
                    continue


class OwnKey:
    """A key that the gateway sends."""

    def __init__(self, path: Path, flag: str) -> None:
        _require(path, flag)
        self._path = path
        self.authorization: str | None = None
        self.problem: str | None = None
        self.reload()
        if self.problem:
            _log.warning("%s", self.problem)

    def reload(self) -> None:
        try:
            keys = _keys_in(self._path)
        except OSError as error:
            self.problem = f"{self._path} cannot be read ({error.strerror})."
            return
        self.authorization = f"Bearer {keys[0]}" if keys else None
        self.problem = None if keys else f"{self._path} holds no key."


def _require(path: Path, flag: str) -> None:
    try:
        path.stat()
    except OSError as error:
        raise Refusal("NoKeys", f"{flag}: cannot read {path}: {error.strerror}") from None


def _keys_in(path: Path) -> list[str]:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE_BYTES + 1)
    if len(content) > _LARGEST_FILE_BYTES:
        raise OSError(0, "a file of keys may hold 1 MiB")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    lines = (line.strip() for line in text.splitlines())
    return [line for line in lines if line and line.isprintable() and not line.startswith("#")]
