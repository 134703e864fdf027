import math
import sys

import pytest

from loadtest_generator import paced
from loadtest_generator.command import run_loadtest
from loadtest_peer.figures import Comparison
from real_vllm.serving import launch


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees", "noise"),
    [
        ([10, 11], [10, 10], True, 0.1),
        ([12, 12], [10, 10], False, 0),
        ([8, 8], [8, 12], False, 0.5),
    ],
)
def test_tools_are_compared_by_their_means(ours, theirs, agrees, noise):
    comparison = Comparison(ours, theirs)
    assert (comparison.agrees, comparison.noise) == (agrees, pytest.approx(noise))


def test_a_missing_figure_agrees_with_nothing():
    assert not Comparison([math.nan, 10], [10, 10]).agrees


def test_the_paced_server_gives_the_lengths_that_are_asked_for():
    with launch([sys.executable, paced.__file__], {}) as server:
        [step] = run_loadtest(server.url, [2], 1.5, 64, 3)
    assert (step.mean_input_tokens, step.mean_output_tokens) == (64, 3)
