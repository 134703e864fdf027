"""Holds prompts back from a replica whose streams are too slow: each prefill stalls them all."""

# A little inside the target of ten tokens a second.
_STEP_SECONDS = 0.092
# A short answer does not live to make up for a stall. So this much is kept spare for each
# answer, and the credit that streams bank by running ahead depends on their length too.
_HEADROOM_SECONDS = 0.2
_LEAST_STEP_SECONDS = 0.075
_CREDIT_SECONDS_A_TOKEN = 0.006
_LEAST_CREDIT_SECONDS = 0.2
_MOST_SECONDS = 3.0
# An engine that is slower than this at its best cannot reach the target, and is not throttled.
_REACHABLE_STEP_SECONDS = 0.07
_WINDOW_STEPS, _WINDOW_SECONDS = 4, 0.5
# While prompts are held back, the empty part of the batch is capacity lost. With long prompts and
# short answers that would be half of it all, so only this share of the time may go that way.
_AFFORDABLE_SHARE = 0.06
# It is saved up and spent in one stretch, which must outlast an answer to be of any use to it.
_SAVED_SECONDS_A_TOKEN, _LEAST_SAVED_SECONDS, _MOST_SAVED_SECONDS = 0.03, 1.5, 10.0


class PrefillThrottle:
    """Tracks how far the streams lag, and how much capacity throttling has cost lately."""

    def __init__(self) -> None:
        self.step = 0.0
        """Steps that the engine has made, counted from its generated tokens."""
        self.steps_per_second = 0.0
        self._lag_seconds = 0.0
        self._typical_tokens = 100.0
        self._saved_seconds = _MOST_SAVED_SECONDS
        self._affordable = True
        self._seen_fast = self._seen_slow = self._window_stalled = False
        self._window_steps = self._window_seconds = 0.0

    def advance(self, steps: float, seconds: float, streaming: bool, stalled: bool) -> None:
        """`stalled` says that the engine also computed prompts in that time."""
        self.step += steps
        if seconds > 0:
            weight = min(1.0, seconds)
            self.steps_per_second += weight * (steps / seconds - self.steps_per_second)
        self._window_steps += steps
        self._window_seconds += seconds
        self._window_stalled |= stalled or not streaming
        if self._window_steps >= _WINDOW_STEPS or self._window_seconds >= _WINDOW_SECONDS:
            fast = self._window_seconds < _REACHABLE_STEP_SECONDS * self._window_steps
            self._seen_fast |= fast
            self._seen_slow |= not (fast or self._window_stalled)
            self._window_steps = self._window_seconds = 0.0
            self._window_stalled = False
        typical = self._typical_tokens
        step_seconds = max(_LEAST_STEP_SECONDS, _STEP_SECONDS - _HEADROOM_SECONDS / typical)
        credit = min(_MOST_SECONDS, max(_LEAST_CREDIT_SECONDS, _CREDIT_SECONDS_A_TOKEN * typical))
        lag = self._lag_seconds + seconds - steps * step_seconds if streaming else -credit
        self._lag_seconds = min(_MOST_SECONDS, max(-credit, lag))

    def pay(self, seconds: float, idle_share: float) -> None:
        """`idle_share` is the part of the replica that throttling left empty in that time."""
        saved_seconds = self._saved_seconds + seconds * (_AFFORDABLE_SHARE - idle_share)
        enough_seconds = _SAVED_SECONDS_A_TOKEN * self._typical_tokens
        enough_seconds = min(_MOST_SAVED_SECONDS, max(_LEAST_SAVED_SECONDS, enough_seconds))
        self._saved_seconds = min(saved_seconds, enough_seconds)
        self._affordable = saved_seconds > (0 if self._affordable else enough_seconds)

    def note_answer(self, tokens: float) -> None:
        """Keeps a geometric mean, which a few long answers do not sway."""
        self._typical_tokens *= (tokens / self._typical_tokens) ** 0.03

    def is_behind(self, coming_stall_seconds: float) -> bool:
        reachable = self._seen_fast or not self._seen_slow
        return reachable and self._affordable and self._lag_seconds + coming_stall_seconds > 0
