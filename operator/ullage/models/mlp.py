"""The feed-forward blocks of a dense or mixture-of-experts model."""

from dataclasses import dataclass

from ullage.models.families import Family
from ullage.models.settings import MOST_EXPERTS, MOST_LAYERS, MOST_WIDTH, InvalidConfig, Settings

_WIDTH_KEYS = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner")
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE_KEYS = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "moe_topk",
    "moe_top_k",
    "moe_k",
    "top_k_experts",
)


@dataclass(frozen=True)
class Mlp:
    dense_layers: int
    dense_width: int
    expert_layers: int = 0
    experts: int = 0
    active_experts: int = 0
    expert_width: int = 0
    shared_width: int = 0

    @property
    def active_width(self) -> int:
        """The widest that one token meets in any layer."""
        routed_width = self.active_experts * self.expert_width + self.shared_width
        return max(
            self.dense_width if self.dense_layers else 0, routed_width if self.expert_layers else 0
        )


def read_mlp(config: Settings, family: Family, layers: int, hidden_size: int) -> Mlp:
    experts = config.count_or_zero(*_EXPERT_KEYS, most=MOST_EXPERTS)
    if family.mlp_ratio:
        width = config.count(*_WIDTH_KEYS, most=MOST_WIDTH) or family.mlp_ratio * hidden_size
    else:
        width = config.required_count(*_WIDTH_KEYS, "moe_intermediate_size", most=MOST_WIDTH)
    if not experts:
        return Mlp(layers, width)

    active_experts = config.required_count(*_ACTIVE_KEYS, most=MOST_EXPERTS)
    if active_experts > experts:
        raise InvalidConfig(f"routes a token to {active_experts} of only {experts} experts")
    expert_width = config.count("moe_intermediate_size", most=MOST_WIDTH) or width
    shared_width = config.count_or_zero(
        "shared_expert_intermediate_size", "shared_intermediate_size", most=MOST_WIDTH
    ) or expert_width * config.count_or_zero("n_shared_experts", most=MOST_EXPERTS)
    expert_layers = _count_expert_layers(config, layers)
    return Mlp(
        dense_layers=layers - expert_layers,
        dense_width=width,
        expert_layers=expert_layers,
        experts=experts,
        active_experts=active_experts,
        expert_width=expert_width,
        shared_width=shared_width,
    )


def _count_expert_layers(config: Settings, layers: int) -> int:
    first = config.count_or_zero("first_k_dense_replace", most=MOST_LAYERS)
    step = config.count("decoder_sparse_step", most=MOST_LAYERS) or 1
    dense = config.items("mlp_only_layers")
    return sum((layer + 1) % step == 0 and layer not in dense for layer in range(first, layers))
