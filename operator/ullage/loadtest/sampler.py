"""Reads the server's metrics in the background."""

import asyncio
import time
from collections import Counter
from dataclasses import replace

from ullage.loadtest.samples import Sample, sample_of
from ullage.loadtest.target import Target


class Sampler:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.samples: list[Sample] = []
        self.gaps: dict[str, None] = {}
        """Each once, in order."""
        self.cache_tokens: int | None = None
        self.ooms: Counter[str] | None = None
        """The last count that could be read."""

    async def look(self) -> None:
        sample = sample_of(await self._target.read(), time.perf_counter())
        self.samples.append(sample)
        self.gaps |= dict.fromkeys(sample.gaps)
        self.cache_tokens = sample.cache_tokens or self.cache_tokens
        self.ooms = self.ooms if sample.ooms is None else sample.ooms

    async def keep_looking(self, pause_seconds: float) -> None:
        while True:
            await asyncio.sleep(pause_seconds)
            await self.look()

    def take(self) -> list[Sample]:
        """The last sample stays, as the start of the next step's counters."""
        taken, self.samples = self.samples, [replace(self.samples[-1], ooms=self.ooms)]
        return taken
