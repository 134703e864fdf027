import random

import pytest

from ullage.admission.outputs import OutputLengths


def learnt(ended=(), cut_off=(), running=()):
    outputs = OutputLengths()
    for tokens in ended:
        outputs.record(tokens, ended=True)
    for tokens in cut_off:
        outputs.record(tokens, ended=False)
    outputs.learn(running)
    return outputs


def test_the_expected_length_is_the_mean_of_a_skewed_workload():
    draws = random.Random(0)
    lengths = [draws.lognormvariate(5, 0.8) for _ in range(900)]
    assert learnt(lengths).expected_tokens(30_000) == pytest.approx(sum(lengths) / 900, rel=0.1)


@pytest.mark.parametrize("kind", ["running", "cut_off"])
def test_short_answers_that_finish_first_do_not_hide_the_long_ones(kind):
    assert learnt([20] * 50).expected_tokens(4000) < 50
    assert learnt([20] * 50, **{kind: [1000] * 50}).expected_tokens(4000) > 500


def test_an_answer_that_has_run_long_is_expected_to_run_longer():
    outputs = learnt([20] * 900 + [3000] * 100)
    assert outputs.lasts(0, 1000) < 0.2
    assert outputs.lasts(100, 1000) > 0.9


@pytest.mark.parametrize("cap", [0, 16, 300])
def test_with_no_evidence_a_modest_cap_is_taken_to_be_reached(cap):
    assert OutputLengths().expected_tokens(cap) == cap


def test_an_old_workload_is_forgotten():
    outputs = learnt([2000] * 1000)
    for _ in range(60):
        for _ in range(100):
            outputs.record(20, ended=True)
        outputs.learn(())
    assert outputs.expected_tokens(4000) < 50
