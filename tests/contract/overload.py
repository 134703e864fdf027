"""More work than the tiny cache holds."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from contract.wire import COMPLETIONS, Page, completion, exactly, exchange, scrape, token_ids
from testbed.waiting import wait_until

SEQUENCES = 10
PROMPT_TOKENS = 60
OUTPUT_TOKENS = 60


class Overload(NamedTuple):
    before: Page
    during: list[Page]
    after: Page
    answer: dict

    @property
    def fullest(self):
        queueing = [page for page in self.during if page.value("num_requests_waiting")]
        return max(queueing, key=lambda page: page.value("kv_cache_usage_perc"))

    def growth(self, page, name, **labels):
        return page.value(name, **labels) - self.before.value(name, **labels)


def overload(server):
    """Ten sequences that grow to four blocks each, on 23 usable blocks."""
    prompts = [token_ids(PROMPT_TOKENS, first=1000 * n) for n in range(1, SEQUENCES + 1)]
    body = completion(prompt=prompts, **exactly(OUTPUT_TOKENS))
    before, during = idle(server), []
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(exchange, server, COMPLETIONS, body)
        while not wait([reply], timeout=0.05).done:
            during.append(scrape(server))
    return Overload(before, during, idle(server), json.loads(reply.result()["body"]))


def idle(server):
    def probe():
        page = scrape(server)
        return page.load == (0, 0) and page

    return wait_until("the engine to be idle", probe, 120, 0.02)
