from collections import Counter

import pytest

from ullage.api.refusal import Refusal
from ullage.gpus.compute import FLOPS_BY_NAME
from ullage.gpus.table import CARD_BY_NAME
from ullage.inputs.declaration import Sources
from ullage.inputs.planned import plan_declared
from ullage.simulation.deployment import planned_engine
from ullage.simulation.gateway import RoundRobin
from ullage.simulation.rate import at_rate
from ullage.simulation.replay import Replay
from ullage.simulation.request import Request
from ullage.simulation.speeds import MeasuredSpeeds
from ullage.simulation.summary import Percentiles

DENSE, EXPERTS, WINDOWS = "Qwen/Qwen3-8B", "Qwen/Qwen3-30B-A3B", "google/gemma-3-27b-it"


def planned(model, gpu="H100", measured=None, **options):
    settings = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    found = plan_declared(model, None, Sources(settings={"--gpu": [gpu], **settings}))
    spec, placement = found.resource.spec, found.placement
    return placement.plan, planned_engine(
        spec, found.facts, placement, measured or MeasuredSpeeds()
    )


def tokens_per_second(engine, users, prompt_tokens):
    """Of the user whose prompt is read last, so that no prefill falls into the answer."""
    served = Replay(engine, 1, [RoundRobin()]).run([Request(1, prompt_tokens, 101)] * users).served
    last = max(served, key=lambda each: each.first_token_at)
    return 100 / (last.finished_at - last.first_token_at)


def test_every_card_has_a_speed():
    assert set(FLOPS_BY_NAME) == set(CARD_BY_NAME)


@pytest.mark.parametrize("options", [{}, {"gpus": 2}, {"quantization": "fp8"}])
def test_a_lone_user_gets_about_the_speed_that_the_plan_gives(options):
    plan, engine = planned(DENSE, typical="2k", **options)
    assert tokens_per_second(engine, 1, 2000) == pytest.approx(
        plan.speed.tokens_per_second_alone, rel=0.02
    )
    assert engine.cache_bytes == pytest.approx(plan.budget.kv_cache_bytes, rel=0.001)
    assert engine.gpus == plan.gpu.count


def test_windowed_layers_cost_only_their_window():
    _, engine = planned(WINDOWS)
    # 10 full layers and 52 windowed ones, padded to 60, of 16 heads of 128 keys and values.
    layer_bytes = 16 * 2 * 128 * 2
    assert engine.cost.held_bytes(4000) == (10 * 4000 + 60 * 1024) * layer_bytes


def test_prefill_computes_the_active_parameters_on_each_gpu():
    def seconds(model, **options):
        return planned(model, **options)[1].speed.token_seconds

    # The model's card gives 6.95 billion parameters outside the tables.
    assert seconds(DENSE) == pytest.approx(2 * 6.95e9 / (0.6 * 989e12), rel=0.01)
    assert seconds(EXPERTS) < seconds(DENSE) / 2 < seconds(DENSE, gpus=2) < seconds(DENSE)
    assert seconds(DENSE, quantization="fp8") == pytest.approx(seconds(DENSE) / 2, rel=0.01)
    assert seconds(DENSE, gpu="A100-80GB", quantization="fp8") == seconds(DENSE, gpu="A100-80GB")
    assert seconds(DENSE, gpu="H100-MIG-3g.40gb") == pytest.approx(2 * seconds(DENSE))


def test_measured_speeds_are_what_the_engine_then_does():
    measured = MeasuredSpeeds(alone=40, at_full_load=20, prefill=10_000)
    plan, engine = planned(DENSE, "L4", measured)
    assert tokens_per_second(engine, 1, 10) == pytest.approx(40, rel=0.01)
    assert tokens_per_second(engine, plan.expected_seats.typical, 1940) == pytest.approx(
        20, rel=0.05
    )
    assert engine.unloaded_prefill_seconds(2048) == pytest.approx(0.2048 + 1 / 40, rel=0.03)


def test_an_unknown_gpu_needs_measured_speeds():
    with pytest.raises(Refusal, match="--tokens-per-second"):
        planned(DENSE, "Novel-9000", gpu_memory="48Gi")
    measured = MeasuredSpeeds(alone=40, prefill=5000)
    _, engine = planned(DENSE, "Novel-9000", measured, gpu_memory="48Gi")
    assert tokens_per_second(engine, 1, 10) == pytest.approx(40, rel=0.01)


def test_percentiles_are_by_nearest_rank():
    assert Percentiles.of(range(200, 0, -1)) == Percentiles(p50=100, p90=180, p95=190, p99=198)
    assert Percentiles.of([]) is None


@pytest.mark.parametrize("factor", [0.25, 1, 2.5])
def test_a_rate_scales_the_count_and_shares_no_more_prefixes(factor):
    trace = [Request(second, 600, 5, prefix=(second // 2,)) for second in range(2000)]
    scaled = at_rate(trace, factor, seed=0)
    times = [request.arrival_seconds for request in scaled]
    assert len(scaled) == pytest.approx(factor * len(trace), rel=0.1)
    assert times == sorted(times)
    assert 1980 < times[-1] <= 2000
    assert max(Counter(request.prefix for request in scaled).values()) == 2
    assert (scaled == trace) == (factor == 1)
