"""One JSON object a line, or plain lines for a person at a terminal."""

import json
import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from enum import StrEnum


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


subject: ContextVar[Mapping[str, str]] = ContextVar("subject")
"""Fields for every line that the current task logs."""


def start_logging(chosen: LogFormat) -> None:
    is_text = chosen is LogFormat.TEXT or (chosen is LogFormat.AUTO and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextLines() if is_text else JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_context(record),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, separators=(",", ":"))


class TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        context = [f"{name}={value}" for name, value in _context(record).items()]
        line = " ".join([_time(record), record.levelname, *context, record.getMessage()])
        # A message may quote a pod, which must neither forge a line nor steer the terminal.
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _context(record: logging.LogRecord) -> dict[str, str]:
    reason = getattr(record, "reason", None)
    return {**subject.get({}), **({"reason": str(reason)} if reason else {})}
