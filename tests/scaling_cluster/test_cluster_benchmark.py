import time

import pytest

from contract.engines import MODEL, simulate
from scaling_cluster.client import send_trace
from scaling_cluster.reaction import Round, print_reactions
from scaling_cluster.watching import Engines
from ullage.simulation.request import Request


async def test_the_client_sends_a_traces_exact_lengths_at_its_times():
    requests = [Request(0, 40, 3), Request(0.05, 700, 9), Request(0, 9000, 1)]
    with simulate("--max-model-len=1024", answer_tokens=1, tokens_per_second=1000) as server:
        short, later, too_long = await send_trace(server.url, MODEL, requests, time.monotonic())
    assert 0 < short.first_token_at <= short.finished_at
    assert 0.05 < later.first_token_at <= later.finished_at
    assert too_long.reason == "failed: status 400"


def test_a_pod_holds_its_gpu_from_its_creation_until_its_container_ends():
    engines = Engines()
    for now, name, change, phase in [
        (0, "old", "ADDED", "Running"),
        (20, "new", "ADDED", "Pending"),
        (50, "new", "MODIFIED", "Succeeded"),
        (55, "new", "DELETED", "Succeeded"),
    ]:
        pod = {"kind": "Pod", "metadata": {"name": name}, "status": {"phase": phase}}
        engines.note({"type": change, "object": pod}, now)
    assert (engines.gpu_seconds(10, 100), engines.pods) == (90 + 30, 1)


@pytest.mark.parametrize(
    ("wake_seconds", "rises", "is_met"),
    [(1, [(4.9, 3), (7, 4)], True), (5.1, [(1, 3)], False), (1, [(5.1, 3)], False), (1, [], False)],
)
def test_the_slowest_round_decides_the_target(wake_seconds, rises, is_met):
    rounds = [Round(1, "step", [(1, 2)]), Round(wake_seconds, "step", rises)]
    assert print_reactions(rounds) == is_met
