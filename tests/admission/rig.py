"""A controller for engines whose readings a test dictates, or derives from what is running."""

from types import SimpleNamespace

from ullage.admission.controller import AdmissionController
from ullage.admission.queue import QueueBounds
from ullage.admission.request import AdmissionRequest
from ullage.vllm.metrics import EngineLoad


def request(prompt=100, output=0, client="a", **more):
    return AdmissionRequest(client, prompt, output, **more)


def plain_cost(running):
    return sum(each.prompt_tokens + each.output_tokens for each in running)


def snapshot(controller):
    replicas = controller.replicas.items()
    return SimpleNamespace(
        queued_requests=len(controller.queue.by_request),
        queued_bytes=controller.queue.body_bytes,
        queued_prompt_tokens=controller.queue.prompt_tokens,
        active_requests=len(controller.running),
        replicas={name: SimpleNamespace(**replica.figures()) for name, replica in replicas},
    )


class Rig:
    def __init__(self, cache=10_000, slots=None, replicas=("r",), cost=plain_cost, **bounds):
        limits = {"max_requests": 1000, "max_bytes": 10**9, "max_wait_seconds": 30, **bounds}
        self.controller = AdmissionController(QueueBounds(**limits), slots)
        self.cache, self.cost = cache, cost
        self.now = 0.0
        self.running, self.admitted, self.shed = [], [], []
        self.starts_at_once = True
        for name in replicas:
            self.read(name)

    @property
    def snapshot(self):
        return snapshot(self.controller)

    def read(self, name="r", context=None, delay=0.0, **gauges):
        """One reading, a tenth of a second on."""
        self.now += 0.1
        own = [each for each in self.running if each.replica == name]
        truth = {
            "running_requests": sum(each.sequences for each in own),
            "waiting_requests": 0,
            "kv_occupancy": min(1.0, self.cost(own) / self.cache),
            "cache_tokens": self.cache,
        }
        load = EngineLoad(**truth | gauges)
        self.controller.report(name, load, self.now - delay, self.now, context)
        self.decide()

    def decide(self):
        while decided := self.controller.decide(self.now):
            for each in decided:
                if each.shed:
                    self.shed.append(each)
                    continue
                self.admitted.append(each)
                self.running.append(each)
                if self.starts_at_once and each.streamed:
                    self.controller.first_token(each, self.now)

    def offer(self, *requests):
        for each in requests:
            self.controller.offer(each, self.now)
            self.decide()
        return list(requests)

    def offer_many(self, count, *arguments, **more):
        return self.offer(*(request(*arguments, **more) for _ in range(count)))

    def finish(self, *requests, output=None):
        for each in requests:
            if output is not None:
                each.output_tokens = output
            if each in self.running:
                self.running.remove(each)
            self.controller.finish(each, self.now, completed=True)
            self.decide()

    def wait(self, seconds):
        self.now += seconds
        self.decide()

    def teach_output(self, tokens, requests=200):
        for _ in range(requests):
            self.finish(*self.offer(request(10, None)), output=tokens)
        self.wait(1)
        self.read()
