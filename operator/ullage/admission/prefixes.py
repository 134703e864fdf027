"""Which beginnings of prompts one replica holds."""

from bisect import bisect_left

from ullage.admission.request import AdmissionRequest

_MOST_REMEMBERED = 32_768
# A beginning that this many running requests share is worth a copy on another replica.
_POPULAR_HOLDERS = 3


class PrefixIndex:
    """Estimates the engine's prefix cache, by the hashes of the requests sent to it."""

    def __init__(self) -> None:
        self._holders: dict[int, int] = {}
        self._part_tokens: dict[int, int] = {}
        self.shared_tokens = 0
        """What the running requests would take more, were each to hold a copy of its own."""
        # Two generations stand in for the engine's least-recently-used order.
        self._recent: set[int] = set()
        self._older: set[int] = set()
        self._recent_tokens = 0.0

    def hold(self, request: AdmissionRequest) -> None:
        holders = self._holders
        for part in request.prefix:
            if part in holders:
                holders[part] += 1
                size = request.prompt_tokens // len(request.prefix)
                self.shared_tokens += self._part_tokens.setdefault(part, size)
            else:
                holders[part] = 1

    def release(self, request: AdmissionRequest) -> None:
        holders = self._holders
        for part in request.prefix:
            if others := holders.pop(part) - 1:
                holders[part] = others
                sizes = self._part_tokens
                self.shared_tokens -= sizes[part] if others > 1 else sizes.pop(part)

    def remember(self, request: AdmissionRequest, spare_cache_tokens: float) -> None:
        """An ended request's blocks stay in the spare cache until newer ones push them out."""
        if self._recent_tokens > spare_cache_tokens / 2 or len(self._recent) > _MOST_REMEMBERED:
            self._older, self._recent, self._recent_tokens = self._recent, set(), 0.0
        known = len(self._recent)
        self._recent.update(request.prefix)
        if request.prefix:
            added = len(self._recent) - known
            self._recent_tokens += request.prompt_tokens * added / len(request.prefix)

    def held_tokens(self, request: AdmissionRequest, holders: int = 1) -> int:
        """The beginning of its prompt that so many running requests have too."""
        prefix, held = request.prefix, self._holders
        if not prefix or held.get(prefix[0], 0) < holders:
            return 0
        depth = bisect_left(prefix, True, key=lambda part: held.get(part, 0) < holders)
        return request.prompt_tokens * depth // len(prefix)

    def cached_tokens(self, request: AdmissionRequest) -> int:
        """The beginning of its prompt that the engine is likely not to compute again."""
        prefix = request.prefix
        if not prefix or self._lacks(prefix[0]):
            return 0
        return request.prompt_tokens * bisect_left(prefix, True, key=self._lacks) // len(prefix)

    def affinity_tokens(self, request: AdmissionRequest) -> int:
        """What is cached, less what is popular: a system prompt must not draw everyone here."""
        cached = self.cached_tokens(request)
        return cached and cached - self.held_tokens(request, _POPULAR_HOLDERS)

    def _lacks(self, part: int) -> bool:
        return not (part in self._holders or part in self._recent or part in self._older)
