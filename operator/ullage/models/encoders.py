"""Vision and audio encoders: their weights, and the largest item that vLLM profiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ullage.api.base import Json
from ullage.api.facts import Encoder
from ullage.models.matrices import Matrix
from ullage.models.settings import MOST_HEADS, MOST_LAYERS, MOST_WIDTH, Settings

_COLOURS = 3
# These limits are in preprocessor_config.json. They are the values that the makers ship.
_QWEN_IMAGE_TOKENS = 16_384
_LLAMA4_TILES = 16 + 1

Encoders = tuple[Encoder, list[Matrix]]
"""The shape of a model's costliest encoder, and the matrices of all."""


@dataclass(frozen=True)
class _Vision:
    """The config of one encoder over its class's defaults, which a saved config may leave out."""

    root: Settings
    own: Settings
    decoder_width: int

    def size(self, *keys: str) -> int:
        return self.own.required_count(*keys, most=MOST_WIDTH)

    @property
    def width(self) -> int:
        return self.size("embed_dim", "hidden_size")

    @property
    def grid_patches(self) -> int:
        return (self.size("image_size") // self.size("patch_size")) ** 2

    def finish(
        self, patches: int, tokens: int, ends: list[Matrix], gated: bool = False, mlp_width: int = 0
    ) -> Encoders:
        """`ends` are what the encoder has beside its patch embedding and transformer layers."""
        layers = self.own.required_count("depth", "num_hidden_layers", most=MOST_LAYERS)
        width, mlp_width = self.width, mlp_width or self.size("intermediate_size")
        frames = self.own.count("temporal_patch_size", most=MOST_HEADS) or 1
        matrices = [
            _whole(_COLOURS * frames * self.size("patch_size") ** 2, width),
            Matrix("encoders", width, 4 * width + (2 + gated) * mlp_width, copies=layers),
            *ends,
        ]
        encoder = Encoder(
            modality="image",
            layers=layers,
            hidden_size=width,
            intermediate_size=mlp_width,
            attention_heads=self.size("num_heads", "num_attention_heads"),
            item_patches=patches,
            item_tokens=tokens,
            parameters=sum(matrix.parameters for matrix in matrices),
        )
        return encoder, matrices


def read_encoders(root: Settings, decoder_width: int) -> Encoders | None:
    """None for a model without encoders, and for encoders that Ullage does not know."""
    if (model_type := root.name("model_type")) not in _READER_BY_TYPE:
        return None
    reader, defaults = _READER_BY_TYPE[model_type]
    stated = root.section("vision_config").values
    if model_type == "gemma4" and root.get("vision_config") is None:
        # The other classes build their default encoder when the config names none.
        return None
    own = Settings(defaults | {key: value for key, value in stated.items() if value is not None})
    return reader(_Vision(root, own, decoder_width))


def _whole(inputs: int, outputs: int) -> Matrix:
    return Matrix("encoders_repeated", inputs, outputs)


def _qwen(vision: _Vision, *, gated: bool = False, mlp_width: int = 0) -> Encoders:
    merged_patches = vision.size("spatial_merge_size") ** 2
    merged = merged_patches * vision.width
    mergers = 1 + len(vision.own.items("deepstack_visual_indexes"))
    output = vision.own.count("out_hidden_size", most=MOST_WIDTH) or vision.decoder_width
    ends = [
        Matrix("encoders", merged, merged + output, copies=mergers),
        _whole(vision.own.count_or_zero("num_position_embeddings", most=MOST_WIDTH), vision.width),
    ]
    patches = _QWEN_IMAGE_TOKENS * merged_patches
    return vision.finish(patches, _QWEN_IMAGE_TOKENS, ends, gated=gated, mlp_width=mlp_width)


def _qwen2(vision: _Vision) -> Encoders:
    return _qwen(vision, mlp_width=vision.size("mlp_ratio") * vision.width)


def _gemma3(vision: _Vision) -> Encoders:
    tokens = vision.root.count("mm_tokens_per_image", most=MOST_WIDTH) or 256
    ends = [_whole(vision.grid_patches + vision.decoder_width, vision.width)]
    return vision.finish(vision.grid_patches, tokens, ends)


def _gemma4(vision: _Vision) -> Encoders:
    tokens = vision.root.count("vision_soft_tokens_per_image", most=MOST_WIDTH) or 280
    positions = 2 * vision.size("position_embedding_size")
    ends = [_whole(positions + vision.decoder_width, vision.width), *_conformer(vision)]
    patches = tokens * vision.size("pooling_kernel_size") ** 2
    encoder, _ = vision.finish(patches, tokens, ends, gated=True)
    # vLLM runs Transformers' own encoder here, which it does not split.
    return encoder, [_whole(1, encoder.parameters)]


def _conformer(vision: _Vision) -> Iterator[Matrix]:
    if audio := vision.root.section("audio_config").values:
        own = Settings({"hidden_size": 1024, "num_hidden_layers": 12} | audio)
        width = own.required_count("hidden_size", most=MOST_WIDTH)
        layers = own.required_count("num_hidden_layers", most=MOST_LAYERS)
        output = own.count("output_proj_dims", most=MOST_WIDTH) or width
        # Two MLPs of ratio 4, five attention projections and a gated convolution.
        yield _whole(width, (layers * (16 + 5 + 3) + 1) * width)
        yield _whole(output, width + vision.decoder_width)


def _llama4(vision: _Vision) -> Encoders:
    adapter = vision.size("projector_input_dim")
    ends = [
        _whole(vision.grid_patches + 1, vision.width),
        Matrix("encoders", adapter, vision.size("intermediate_size") + adapter),
        Matrix("encoders", vision.size("vision_output_dim"), vision.decoder_width),
    ]
    kept_share = (vision.own.factor("pixel_shuffle_ratio") or 1) ** 2
    tokens = int(_LLAMA4_TILES * vision.grid_patches * kept_share)
    return vision.finish(_LLAMA4_TILES * (vision.grid_patches + 1), tokens, ends)


def _mistral3(vision: _Vision) -> Encoders:
    merged = (vision.root.count("spatial_merge_size", most=MOST_HEADS) or 2) ** 2
    ends = [
        _whole(merged * vision.width, vision.width),
        Matrix("encoders", vision.decoder_width, vision.width + vision.decoder_width),
    ]
    return vision.finish(vision.grid_patches, vision.grid_patches // merged, ends, gated=True)


def _minimax(vision: _Vision) -> Encoders:
    merged = vision.size("spatial_merge_size") ** 2
    inner = vision.root.count("projector_hidden_size", most=MOST_WIDTH) or vision.decoder_width
    ends = [Matrix("encoders", inner, vision.width + (2 + merged) * vision.decoder_width)]
    return vision.finish(vision.grid_patches, vision.grid_patches // merged, ends)


def _llava(vision: _Vision) -> Encoders | None:
    kind = vision.own.name("model_type")
    if kind not in ("clip_vision_model", "pixtral"):
        return None
    ends = [Matrix("encoders", vision.decoder_width, vision.width + vision.decoder_width)]
    return vision.finish(vision.grid_patches, vision.grid_patches, ends, gated=kind == "pixtral")


def _vit(layers: int, width: int, mlp_width: int, heads: int, patch: int, **more: object) -> Json:
    keys = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    return dict(zip(keys, (layers, width, mlp_width, heads), strict=True), patch_size=patch, **more)


_QWEN = {"spatial_merge_size": 2, "temporal_patch_size": 2}
_QWEN3 = _vit(27, 1152, 4304, 16, 16, num_position_embeddings=2304, **_QWEN)
_QWEN3_VL = _QWEN3 | {"deepstack_visual_indexes": [8, 16, 24]}
_LLAMA4 = {"pixel_shuffle_ratio": 0.5, "projector_input_dim": 4096, "vision_output_dim": 7680}
_GEMMA4 = {"position_embedding_size": 10_240, "pooling_kernel_size": 3}
_READER_BY_TYPE: dict[str | None, tuple[Callable[[_Vision], Encoders | None], Json]] = {
    "qwen2_vl": (_qwen2, _vit(32, 1280, 5120, 16, 14, embed_dim=1280, mlp_ratio=4, **_QWEN)),
    "qwen2_5_vl": (partial(_qwen, gated=True), _vit(32, 3584, 3420, 16, 14, **_QWEN)),
    "qwen3_vl": (_qwen, _QWEN3_VL),
    "qwen3_vl_moe": (_qwen, _QWEN3_VL),
    "qwen3_5": (_qwen, _QWEN3),
    "qwen3_5_moe": (_qwen, _QWEN3),
    "gemma3": (_gemma3, _vit(12, 768, 3072, 12, 16, image_size=224)),
    "gemma4": (_gemma4, _vit(16, 768, 3072, 12, 16, **_GEMMA4)),
    "llama4": (_llama4, _vit(34, 768, 5632, 16, 14, image_size=448, **_LLAMA4)),
    "minimax_m3_vl": (_minimax, _vit(32, 1280, 5120, 16, 14, image_size=2016, **_QWEN)),
    "mistral3": (_mistral3, _vit(24, 1024, 4096, 16, 14, image_size=1540)),
    "llava": (_llava, _vit(24, 1024, 4096, 16, 14, image_size=336, model_type="clip_vision_model")),
}
