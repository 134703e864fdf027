"""vLLM's scheduler written plainly, one step and one request at a time, to check the fast one."""

from dataclasses import dataclass, field

from ullage.simulation.request import PREFIX_BLOCK_TOKENS as BLOCK
from ullage.simulation.request import Request


@dataclass(eq=False)
class Sequence:
    request: Request
    computed: int = 0
    generated: int = 0
    decoding: bool = False
    blocks: tuple = ()
    token_times: list = field(default_factory=list)

    @property
    def known(self):
        return self.request.prompt_tokens + self.generated


class StepwiseEngine:
    def __init__(self, spec):
        self.spec = spec
        self.block_bytes = BLOCK * spec.cost.token_bytes
        self.running, self.waiting = [], []
        self.lingering = {}
        self.preemptions = 0
        self.gauges = []
        """(time, running, waiting, used bytes) after each step."""

    def run(self, requests):
        sequences = [Sequence(request) for request in requests]
        coming, now = list(sequences), 0.0
        while coming or self.running or self.waiting:
            if self.running or self.waiting:
                while coming and coming[0].request.arrival_seconds <= now:
                    self.waiting.append(coming.pop(0))
            else:
                now = max(now, coming[0].request.arrival_seconds)
                self.waiting.append(coming.pop(0))
                while coming and coming[0].request.arrival_seconds < now:
                    self.waiting.append(coming.pop(0))
            now = self.step(now)
        return sequences

    def step(self, now):
        spec, before = self.spec, self.preemptions
        budget, seconds, index = spec.max_num_batched_tokens, spec.speed.step_seconds, 0
        while index < len(self.running) and budget:
            each = self.running[index]
            tokens = min(budget, each.known - each.computed)
            growth = self.held(each.computed + tokens) - self.held(each.computed)
            while each in self.running and growth > self.free():
                self.preempt()
            if each in self.running:
                seconds += self.compute(each, tokens)
                budget, index = budget - tokens, index + 1
        while self.preemptions == before and budget and (each := self.admit()):
            tokens = min(budget, each.known - each.computed)
            seconds += self.compute(each, tokens)
            budget -= tokens

        for each in list(self.running):
            if each.computed == each.known:
                each.generated += 1
                each.decoding = True
                each.token_times.append(now + seconds)
            if each.generated == each.request.output_tokens:
                self.release(each)
        used = spec.cache_bytes - self.free()
        self.gauges.append((now + seconds, len(self.running), len(self.waiting), used))
        return now + seconds

    def held(self, tokens):
        return self.spec.cost.held_bytes(tokens)

    def blocks_in_use(self):
        return {block for each in self.running for block in each.blocks}

    def free(self):
        own = sum(self.held(s.computed) - len(s.blocks) * self.block_bytes for s in self.running)
        return self.spec.cache_bytes - own - len(self.blocks_in_use()) * self.block_bytes

    def admit(self):
        if not self.waiting or len(self.running) == self.spec.max_num_seqs:
            return None
        each, in_use, found = self.waiting[0], self.blocks_in_use(), []
        for block in each.request.shareable_prefix:
            if block not in in_use and self.lingering.get(block) != self.block_bytes:
                break
            found.append(block)
        if self.held(each.known) - len(in_use & set(found)) * self.block_bytes > self.free():
            return None
        own_tail = self.lingering.pop(each, 0) // self.spec.cost.token_bytes
        cached = len(found) * BLOCK + (own_tail if tuple(found) == each.blocks else 0)
        self.running.append(self.waiting.pop(0))
        self.hold(each, cached)
        return each

    def compute(self, each, tokens):
        speed, computed = self.spec.speed, each.computed
        self.hold(each, computed + tokens)
        if each.decoding:
            return speed.token_seconds + self.held(each.computed) * speed.read_byte_seconds
        return self.spec.chunk_seconds(computed, tokens)

    def hold(self, each, tokens):
        each.computed = tokens
        each.blocks = each.request.shareable_prefix[: tokens // BLOCK]
        for block in each.blocks:
            self.lingering.pop(block, None)
        while (excess := sum(self.lingering.values()) - self.free()) > 0:
            oldest = next(iter(self.lingering))
            self.lingering[oldest] -= excess
            if self.lingering[oldest] <= 0:
                del self.lingering[oldest]

    def preempt(self):
        victim = self.running[-1]
        self.release(victim)
        victim.decoding = False
        self.waiting.insert(0, victim)
        self.preemptions += 1

    def release(self, each):
        self.running.remove(each)
        self.lingering[each] = (
            each.computed - len(each.blocks) * BLOCK
        ) * self.spec.cost.token_bytes
        for block in reversed(each.blocks):
            if block not in self.blocks_in_use():
                self.lingering[block] = self.block_bytes
