"""The prompts that one replica has been sent and has not yet computed."""

from ullage.admission.ledger import LedgerEntry
from ullage.vllm.metrics import EngineLoad

# Enough to keep an engine busy until the gateway hears of it again, and no more.
_BACKLOG_SECONDS = 0.5
# With no rate known yet, this keeps a first burst from all landing in the engine.
_MOST_UNTIMED_REQUESTS = 256
# A wait shorter than this is mostly latency, and says only that the engine is at least so fast.
_MEASURABLE_SECONDS = 0.3
# A request that no gauge shows after this long is not on its way any more.
_TRANSIT_SECONDS = 2.0
_LONGEST_UNTIMED_SECONDS = 10.0
# The engine's count of a prompt may be this far below the estimate.
_SURE_SHARE = 0.7


class PrefillBacklog:
    def __init__(self) -> None:
        self.pending: dict[LedgerEntry, None] = {}
        """In the order sent, which is the order in which the engine works."""
        self.tokens_per_second: float | None = None
        self.tokens = 0
        self._prompt_tokens = 0
        self._progress_at = 0.0
        self._prompt_total: int | None = None
        self._engine_queued = False
        self._limiting = False

    def add(self, entry: LedgerEntry, now: float) -> None:
        if not self.pending:
            self._progress_at = now
        self.pending[entry] = None
        self.tokens += entry.uncached_tokens
        self._prompt_tokens += entry.prompt_tokens
        entry.queued_tokens = self.tokens
        entry.started_by_prompt_total = (self._prompt_total or 0) + (
            _SURE_SHARE * self._prompt_tokens
        )

    def remove(self, entry: LedgerEntry, now: float) -> None:
        if entry in self.pending:
            del self.pending[entry]
            self.tokens -= entry.uncached_tokens
            self._prompt_tokens -= entry.prompt_tokens
            self._progress_at = now

    def learn(self, entry: LedgerEntry, seconds: float) -> None:
        """From how long a request took to start."""
        rate = max(1, entry.queued_tokens) / max(seconds, 1e-3)
        if self.tokens_per_second is None:
            if seconds > _MEASURABLE_SECONDS:
                self.tokens_per_second = rate
        elif rate > self.tokens_per_second:
            self.tokens_per_second += 0.3 * (rate - self.tokens_per_second)
        elif seconds > _MEASURABLE_SECONDS:
            self.tokens_per_second += 0.2 * (rate - self.tokens_per_second)

    def seconds_for(self, tokens: float) -> float:
        return tokens / self.tokens_per_second if self.tokens_per_second else 0.0

    def backlog_seconds(self, now: float) -> float:
        if not self.pending:
            return 0.0
        first_seconds = self.seconds_for(next(iter(self.pending)).uncached_tokens)
        return self.seconds_for(self.tokens) - min(first_seconds, now - self._progress_at)

    def is_full(self, now: float) -> bool:
        if not self.pending:
            return False
        if self.tokens_per_second is None or not self._limiting:
            return self._engine_queued or len(self.pending) >= _MOST_UNTIMED_REQUESTS
        return self.backlog_seconds(now) > _BACKLOG_SECONDS

    def read(self, load: EngineLoad, unseen_sequences: int, asked_at: float) -> list[LedgerEntry]:
        """Those that the reading shows to have started, which no first token may ever tell."""
        self._prompt_total = load.prompt_tokens_total
        self._engine_queued = load.waiting_requests > 0
        # Until an engine has queued something, its slow answers are not for want of capacity.
        self._limiting |= self._engine_queued
        running = list(self.pending)
        waiting = load.waiting_requests
        while running:
            age_seconds = asked_at - running[-1].admitted_at
            sequences = running[-1].request.sequences
            if unseen_sequences > 0 and age_seconds < _TRANSIT_SECONDS:
                unseen_sequences -= sequences
            elif age_seconds > 0 and waiting <= 0:
                break
            elif age_seconds > 0:
                waiting -= sequences
            running.pop()
        # Of those that run, only the last can still be in the middle of its prompt.
        if running and not self._has_started(running[-1], asked_at):
            running.pop()
        return [entry for entry in running if self._is_due(entry, asked_at)]

    def _has_started(self, entry: LedgerEntry, asked_at: float) -> bool:
        if self._prompt_total is not None and self._prompt_total >= entry.started_by_prompt_total:
            return True
        timeout_seconds = 3 * self.seconds_for(entry.queued_tokens) or _LONGEST_UNTIMED_SECONDS
        return self._prompt_total is None or asked_at - entry.admitted_at > timeout_seconds + 1

    def _is_due(self, entry: LedgerEntry, asked_at: float) -> bool:
        """A stream tells for itself, and is overruled only when it is long about it."""
        if not entry.request.streamed:
            return True
        return asked_at - entry.admitted_at > 2 * self.seconds_for(entry.queued_tokens) + 1
