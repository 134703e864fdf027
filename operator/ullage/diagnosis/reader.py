"""A log in, a diagnosis out."""

from ullage.api.diagnosis import Diagnosis
from ullage.diagnosis.history import FREQUENT_NEEDLES, NEEDLES, History
from ullage.diagnosis.lines import LineFinder
from ullage.diagnosis.verdict import Exit, conclude

__all__ = ["Exit", "LogReader"]


class LogReader:
    """Reads an engine's log as it arrives, in bounded memory."""

    def __init__(self) -> None:
        self._history = History()
        self._lines = LineFinder(NEEDLES, FREQUENT_NEEDLES, self._history.read)

    def feed(self, chunk: bytes) -> None:
        """Takes the log's next bytes, in UTF-8 and cut anywhere."""
        self._lines.feed(chunk)

    def diagnose(self, ending: Exit | None = None) -> Diagnosis:
        """Ends the line that is still open, if any."""
        self._lines.finish()
        return conclude(self._history.run, self._history.last_failed, ending)
