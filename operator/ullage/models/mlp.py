"""The feed-forward blocks of a dense or mixture-of-experts model."""

from dataclasses import dataclass

from ullage.api.facts import Experts
from ullage.models.families import FOURFOLD_MLP
from ullage.models.settings import MOST_EXPERTS, MOST_LAYERS, MOST_WIDTH, InvalidConfig, Settings

_WIDTH_KEYS = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner", "block_ff_dim")
_DENSE_WIDTH_KEYS = ("intermediate_size_mlp", "dense_intermediate_size")
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE_KEYS = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts"),
    *("moe_topk", "moe_top_k", "moe_k"),
)
_SHARED_WIDTH_KEYS = (
    "shared_expert_intermediate_size",
    "shared_intermediate_size",
    "moe_shared_expert_intermediate_size",
)
_SHARED_COUNT_KEYS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_FIRST_LAYER_KEYS = ("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
_BLOCK_BY_LETTER = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


@dataclass(frozen=True)
class Mlp:
    """Which layers have a dense MLP and which have experts."""

    dense_width: int
    dense_layers: frozenset[int]
    expert_layers: frozenset[int] = frozenset()
    experts: Experts | None = None

    @property
    def active_width(self) -> int:
        """The widest that one token meets in any layer."""
        if experts := self.experts:
            return max(experts.dense_width, experts.active * experts.width + experts.shared_width)
        return self.dense_width


def read_mlp(config: Settings, family: str, layers: int, hidden_size: int) -> Mlp:
    model_type = config.name("model_type") or ""
    width = _width(config, family, hidden_size)
    blocks = _single_blocks(config) if model_type == "nemotron_h" else None
    dense = frozenset(i for i in range(layers) if not blocks or blocks[i : i + 1] == ["mlp"])
    shared_width = config.count_or_zero(*_SHARED_WIDTH_KEYS, most=MOST_WIDTH)
    count = config.count_or_zero(*_EXPERT_KEYS, most=MOST_EXPERTS)
    if count <= 1 or config.get("enable_moe_block") is False:
        # Granite's hybrids without experts keep the shared one as their MLP.
        return Mlp((model_type == "granitemoehybrid" and shared_width) or width, dense)

    active = config.required_count(*_ACTIVE_KEYS, most=MOST_EXPERTS)
    if active > count:
        raise InvalidConfig(f"routes a token to {active} of only {count} experts")
    expert_width = config.count("moe_intermediate_size", most=MOST_WIDTH) or width
    if model_type.startswith(("llama4", "gemma4")):
        # Both run an MLP beside the routed experts without naming it a shared expert.
        shared_width = width
    shared_count = config.count_or_zero(*_SHARED_COUNT_KEYS, most=MOST_EXPERTS)
    dense_width = config.count(*_DENSE_WIDTH_KEYS, most=MOST_WIDTH) or width
    routed = _expert_layers(config, layers, blocks)
    experts = Experts(
        count=count,
        active=active,
        width=expert_width,
        shared_width=shared_width or shared_count * expert_width,
        dense_width=dense_width if dense - routed else 0,
        layers=len(routed),
    )
    return Mlp(dense_width, dense - routed, routed, experts if routed else None)


def _single_blocks(config: Settings) -> list[str]:
    """What each layer is, in a model whose layers hold one block: mamba, attention, mlp or moe."""
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return [_BLOCK_BY_LETTER.get(letter, letter) for letter in pattern]
    return [str(kind) for kind in config.items("layers_block_type")]


def _width(config: Settings, family: str, hidden_size: int) -> int:
    if isinstance(widths := config.get("intermediate_size"), list) and widths:
        each = (Settings({"intermediate_size": width}) for width in widths)
        return max(layer.required_count("intermediate_size", most=MOST_WIDTH) for layer in each)
    if ratio := 4 if family in FOURFOLD_MLP else config.count("expand", most=MOST_LAYERS):
        return config.count(*_WIDTH_KEYS, most=MOST_WIDTH) or ratio * hidden_size
    return config.required_count(*_WIDTH_KEYS, "moe_intermediate_size", most=MOST_WIDTH)


def _expert_layers(config: Settings, layers: int, blocks: list[str] | None) -> frozenset[int]:
    marks = blocks or config.items("mlp_layer_types") or config.get("moe_layer_freq")
    if isinstance(marks, list):
        return frozenset(i for i, mark in enumerate(marks[:layers]) if mark in ("moe", "sparse", 1))
    if listed := config.items("moe_layers"):
        return frozenset(i for i in range(layers) if i in listed)
    period = config.count("expert_layer_period", "moe_layer_freq", most=MOST_LAYERS)
    offset = config.count_or_zero("expert_layer_offset", most=MOST_LAYERS)
    if period is None:
        step_keys = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
        period = config.count(*step_keys, most=MOST_LAYERS) or 1
        offset = period - 1
    first = config.count_or_zero(*_FIRST_LAYER_KEYS, most=MOST_LAYERS)
    dense = config.items("mlp_only_layers")
    return frozenset(i for i in range(first, layers) if i % period == offset and i not in dense)
