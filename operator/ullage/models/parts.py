"""The experts, encoders and weights that a config describes."""

from typing import Any

from ullage.api.facts import ModelShape
from ullage.api.model_parts import WeightLayout
from ullage.models.attention import attention_layers, read_heads
from ullage.models.decoder import family_name, read_hidden_size
from ullage.models.encoders import Encoders, read_encoders
from ullage.models.families import traits_of
from ullage.models.features import mentions_encoder
from ullage.models.inventory import Decoder
from ullage.models.layer_kinds import layer_count, layer_kinds
from ullage.models.layouts import LAYOUTS, ties_by_default
from ullage.models.mlp import Mlp, read_mlp
from ullage.models.module_names import UnreadableQuantization
from ullage.models.quantization import quantization_method, read_schemes
from ullage.models.rotary import rotary_elements
from ullage.models.settings import InvalidConfig, MissingSetting, Settings
from ullage.models.totals import PARTS, PLAIN_BYTES, sum_matrices
from ullage.models.weights import ELEMENT_BYTES

_MOST_PARAMETERS = 10**14


def read_parts(root: Settings, config: Settings, model_type: str) -> dict[str, Any]:
    """Keyword arguments for ModelShape. `config` is `root` with text_config merged over it."""
    family = family_name(model_type)
    width = read_hidden_size(config)
    mlp = read_mlp(config, traits_of(family), layer_count(config), width)
    tied = config.flag("tie_word_embeddings", default=ties_by_default(family))
    encoders = read_encoders(root, width)
    try:
        decoder = _decoder(config, family, mlp, width, tied)
        weights = _layout(decoder, encoders) if decoder else None
    except (MissingSetting, UnreadableQuantization):
        weights = None
    return {
        "intermediate_size": mlp.active_width,
        "tied_embeddings": tied,
        "quantization": quantization_method(config),
        "experts": mlp.experts,
        "encoder": encoders and encoders.encoder,
        "weights": weights,
    }


def derived_weights(root: Settings, config: Settings, shape: ModelShape) -> int | None:
    """One set of weights at the checkpoint's precision. None unless every part can be counted."""
    has_unknown_encoders = (
        mentions_encoder(root) or mentions_encoder(config)
    ) and shape.encoder is None
    if shape.weights is None or has_unknown_encoders:
        return None
    size_bytes: int = sum(getattr(shape.weights, part).size_bytes for part in PARTS)
    return (
        size_bytes if shape.quantization else size_bytes // PLAIN_BYTES * ELEMENT_BYTES[shape.dtype]
    )


def _decoder(config: Settings, family: str, mlp: Mlp, width: int, tied: bool) -> Decoder | None:
    if (layout := LAYOUTS.get(family)) is None:
        return None
    kinds = layer_kinds(config, family)
    heads = read_heads(config, traits_of(family), width, assumptions=[])
    attention = attention_layers(config, family, kinds, heads)
    by_kind = {str(layers.kind): layers for layers in attention}
    if len(by_kind) < len(attention):
        return None
    return Decoder(config, layout, mlp, kinds, by_kind, width, heads.query, tied)


def _layout(decoder: Decoder, encoders: Encoders | None) -> WeightLayout:
    config = decoder.config
    matrices = [*decoder.matrices(), *(encoders.matrices if encoders else ())]
    parameters = sum(matrix.parameters for matrix in matrices)
    if parameters > _MOST_PARAMETERS:
        raise InvalidConfig(f"describes {parameters:.1e} parameters, which no model has")
    is_rotary = decoder.layout.positions == "rotary"
    rotary = rotary_elements(config, decoder.attention.values()) if is_rotary else 0
    return sum_matrices(matrices, read_schemes(config), quantization_method(config), rotary)
