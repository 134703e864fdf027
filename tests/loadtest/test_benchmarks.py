import math

import pytest

from loadtest_peer.figures import Comparison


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
