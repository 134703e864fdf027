"""The experts, towers and weights that a config describes."""

from typing import Any

from ullage.api.facts import ModelShape
from ullage.api.model_parts import Experts
from ullage.models.families import FAMILIES, Family
from ullage.models.mlp import Mlp, read_mlp
from ullage.models.settings import MOST_LAYERS, MOST_WIDTH, Settings
from ullage.models.weights import derived_weights_bytes


def read_parts(root: Settings, config: Settings, model_type: str) -> dict[str, Any]:
    """Keyword arguments for ModelShape. `config` is `root` with text_config merged over it."""
    family = FAMILIES.get(model_type, Family())
    mlp = _mlp(config, family)
    experts = Experts(
        count=mlp.experts,
        active=mlp.active_experts,
        width=mlp.expert_width,
        shared_width=mlp.shared_width,
        dense_width=mlp.dense_width if mlp.dense_layers else 0,
        layers=mlp.expert_layers,
    )
    return {
        "intermediate_size": mlp.active_width,
        "tied_embeddings": config.flag("tie_word_embeddings", default=family.tied_by_default),
        "quantization": _quantization(config),
        "experts": experts if mlp.expert_layers else None,
        "encoder": None,
        "weights": None,
    }


def derived_weights(root: Settings, config: Settings, shape: ModelShape) -> int | None:
    """One set of weights at the checkpoint's precision. None for a layout that is not known."""
    family = FAMILIES.get(shape.model_type, Family())
    return derived_weights_bytes(shape, _mlp(config, family), family)


def _mlp(config: Settings, family: Family) -> Mlp:
    layers = config.required_count("num_hidden_layers", "n_layer", "num_layers", most=MOST_LAYERS)
    hidden_size = config.required_count("hidden_size", "n_embd", "n_embed", most=MOST_WIDTH)
    return read_mlp(config, family, layers, hidden_size)


def _quantization(config: Settings) -> str | None:
    for key in ("quantization_config", "compression_config", "quantization"):
        if not config.get(key):
            continue
        if isinstance(config.get(key), str):
            return config.name(key)
        section = config.section(key)
        if method := section.name("quant_method"):
            return method.lower()
        if section.get("load_in_4bit") or section.get("load_in_8bit"):
            return "bitsandbytes"
        return "modelopt" if section.get("quant_algo") else "unknown"
    return None
