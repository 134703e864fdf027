"""The baselines' settings, and the values that the search may give them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from scaling_replay.baselines import Apa, KubeAi, QueueHpa, TokenAwareKeda
from scaling_replay.loads import MAX_REPLICAS, MIN_REPLICAS
from ullage.simulation.engine_spec import SimulatedEngineSpec
from ullage.simulation.scaled import Scaler

Setting = Mapping[str, float]


@dataclass(frozen=True)
class Knob:
    name: str
    default: float
    values: Sequence[float]


@dataclass(frozen=True)
class Baseline:
    name: str
    knobs: Sequence[Knob]
    """The first trades GPUs for attainment, and its values go from generous to frugal."""
    build: Callable[[Setting, SimulatedEngineSpec], Scaler]
    first_tried: Sequence[float]
    """Where the search begins. The defaults are so far from the best that they waste replays."""

    @property
    def defaults(self) -> Setting:
        return {knob.name: knob.default for knob in self.knobs}


def _ladder(name: str, default: float, *, below: int, above: int, a_doubling: int) -> Knob:
    """From so many halvings below the default to so many doublings above it."""
    rungs = range(-below * a_doubling, above * a_doubling + 1)
    return Knob(name, default, [float(f"{default * 2 ** (n / a_doubling):.3g}") for n in rungs])


def _llm_d(setting: Setting, engine: SimulatedEngineSpec) -> Scaler:
    """`scale` multiplies both thresholds, and `backlogSeconds` shifts their balance."""
    batch_tokens = engine.max_num_batched_tokens
    prefill_per_second = batch_tokens / engine.unloaded_prefill_seconds(batch_tokens)
    backlog_tokens = prefill_per_second * setting["backlogSeconds"] * setting["scale"]
    return TokenAwareKeda(0.8 * setting["scale"], backlog_tokens, setting["downSeconds"])


_DOWN = Knob("downSeconds", 300, (0, 45, 120, 300, 750, 1800, 3600))

AUTOSCALERS = (
    Baseline(
        "HPA on the queue",
        [_ladder("target", 5, below=7, above=5, a_doubling=1), _DOWN],
        lambda setting, _: QueueHpa(setting["target"], setting["downSeconds"]),
        first_tried=(1.25, 1800),
    ),
    Baseline(
        "llm-d KEDA",
        [
            _ladder("scale", 1, below=4, above=2, a_doubling=4),
            Knob("backlogSeconds", 1.5, (0.1, 0.4, 1.5, 6, 24, 100, 1000)),
            _DOWN,
        ],
        _llm_d,
        first_tried=(0.595, 6, 120),
    ),
    Baseline(
        "KubeAI",
        [
            _ladder("target", 100, below=10, above=1, a_doubling=3),
            Knob("meanSeconds", 600, (10, 30, 80, 200, 600, 1500, 3600)),
        ],
        lambda setting, _: KubeAi(setting["target"], setting["meanSeconds"]),
        first_tried=(6.25, 80),
    ),
    Baseline(
        "AIBrix APA",
        [
            _ladder("target", 0.5, below=6, above=2, a_doubling=4),
            Knob("meanSeconds", 180, (1, 15, 60, 180, 500, 1500)),
            _DOWN,
        ],
        lambda setting, _: Apa(setting["target"], setting["meanSeconds"], setting["downSeconds"]),
        first_tried=(0.5, 15, 120),
    ),
)

FIXED = Baseline(
    "fixed count",
    [Knob("replicas", MAX_REPLICAS, range(MAX_REPLICAS, MIN_REPLICAS - 1, -1))],
    lambda setting, _: lambda *_: int(setting["replicas"]),
    first_tried=(10,),
)
