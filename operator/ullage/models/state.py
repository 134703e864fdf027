"""The state that Mamba and linear-attention layers keep for each request."""

from collections.abc import Callable
from math import gcd

from ullage.api.facts import StateLayers
from ullage.models.features import UNKNOWN_STATE, Unsupported, mentions_state
from ullage.models.layer_kinds import LayerKind
from ullage.models.settings import MOST_HEADS, MOST_WIDTH, Settings

_DEFAULT_KERNEL = 4
_DEFAULT_EXPANSION = 2


def state_layers(config: Settings, family: str, kinds: list[LayerKind]) -> StateLayers | None:
    count = kinds.count("state") + kinds.count("full+state")
    if family not in _READERS:
        if count or mentions_state(config):
            raise Unsupported(UNKNOWN_STATE)
        return None
    return _READERS[family](config, count) if count else None


def _size(config: Settings, *keys: str) -> int:
    return config.required_count(*keys, most=MOST_WIDTH)


def _kept_inputs(config: Settings, *keys: str) -> int:
    return (config.count(*keys, most=MOST_HEADS) or _DEFAULT_KERNEL) - 1


def _expanded_width(config: Settings) -> int:
    expansion = config.factor("mamba_expand") or config.factor("expand") or _DEFAULT_EXPANSION
    return max(1, int(expansion * _size(config, "hidden_size")))


def _mamba1(config: Settings, count: int) -> StateLayers:
    width = _expanded_width(config)
    return StateLayers(
        kind="mamba1",
        count=count,
        heads=width,
        convolution_elements=width * _kept_inputs(config, "mamba_d_conv", "conv_kernel"),
        recurrent_elements=width * _size(config, "mamba_d_state", "state_size"),
    )


def _mamba2(config: Settings, count: int) -> StateLayers:
    heads = _size(config, "mamba_n_heads", "mamba_num_heads", "num_heads")
    if config.get("mamba_head_dim"):
        width = heads * _size(config, "mamba_head_dim")
    else:
        width = config.count("mamba_d_ssm", most=MOST_WIDTH) or _expanded_width(config)
    groups = _size(config, "mamba_n_groups", "n_groups")
    state_size = _size(config, "mamba_d_state", "ssm_state_size", "state_size")
    kept = _kept_inputs(config, "mamba_d_conv", "conv_kernel")
    group_elements = 2 * groups * state_size * kept
    # Several groups are divided among the GPUs, and a single one is copied to each.
    shared_elements = group_elements if groups == 1 else 0
    return StateLayers(
        kind="mamba2",
        count=count,
        heads=heads if groups == 1 else gcd(heads, groups),
        convolution_elements=width * kept + group_elements - shared_elements,
        shared_elements=shared_elements,
        recurrent_elements=width * state_size,
        recurrent_dtype=config.name("mamba_ssm_cache_dtype"),
    )


def _delta_net(config: Settings, count: int) -> StateLayers:
    key_heads = _size(config, "linear_num_key_heads")
    value_heads = _size(config, "linear_num_value_heads")
    key_size = _size(config, "linear_key_head_dim")
    value_width = value_heads * _size(config, "linear_value_head_dim")
    kept = _kept_inputs(config, "linear_conv_kernel_dim")
    return StateLayers(
        kind="deltaNet",
        count=count,
        heads=gcd(key_heads, value_heads),
        convolution_elements=(2 * key_heads * key_size + value_width) * kept,
        recurrent_elements=value_width * key_size,
        recurrent_dtype=config.name("mamba_ssm_dtype"),
    )


def _kda(config: Settings, count: int) -> StateLayers:
    mixer = config.section("linear_attn_config")
    heads, head_size = _size(mixer, "num_heads"), _size(mixer, "head_dim")
    return StateLayers(
        kind="kda",
        count=count,
        heads=heads,
        convolution_elements=3 * heads * head_size * _kept_inputs(mixer, "short_conv_kernel_size"),
        recurrent_elements=heads * head_size * head_size,
        recurrent_dtype="float32",
    )


def _convolution(config: Settings, count: int) -> StateLayers:
    width = _size(config, "conv_dim", "hidden_size")
    return StateLayers(
        kind="convolution",
        count=count,
        heads=width,
        convolution_elements=width * max(1, _size(config, "conv_L_cache") - 1),
        recurrent_elements=0,
    )


_READERS: dict[str, Callable[[Settings, int], StateLayers]] = {
    **dict.fromkeys(("mamba", "falcon_mamba", "jamba"), _mamba1),
    **dict.fromkeys(("mamba2", "nemotron_h", "granitemoehybrid", "falcon_h1"), _mamba2),
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe", "olmo_hybrid"), _delta_net),
    **dict.fromkeys(("lfm2", "lfm2_moe"), _convolution),
    "kimi_linear": _kda,
}
STATE_FAMILIES = set(_READERS)
