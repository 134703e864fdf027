"""What safetensors headers say about the weights that vLLM will hold."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ullage.api.facts import ModelShape
from ullage.models.weights import ELEMENT_BYTES

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 25_000_000
_FLOAT_BYTES = {"BF16": 2, "F16": 2, "F32": 4, "F64": 8}
# Layers that predict further tokens. vLLM loads them only for speculative decoding.
_DRAFT = re.compile(r"(^|\.)mtp(_layers|_block)?\.")
_DECODER_LAYER = re.compile(
    r"(?:language_model\.)?model\.(?:language_model\.)?layers\.([0-9]{1,4})\."
)


@dataclass(frozen=True)
class Tensors:
    """Totals for some tensors. vLLM casts floats to the model's dtype and keeps the rest."""

    stored_bytes: int = 0
    float_bytes: int = 0
    float_elements: int = 0

    def __add__(self, other: "Tensors") -> "Tensors":
        return Tensors(
            self.stored_bytes + other.stored_bytes,
            self.float_bytes + other.float_bytes,
            self.float_elements + other.float_elements,
        )


@dataclass(frozen=True)
class Shard:
    """The tensors of one safetensors file, by whether and when vLLM loads them."""

    body: Tensors
    output_layer: Tensors = Tensors()
    has_embedding: bool = False
    skipped: Tensors = Tensors()

    @property
    def data_bytes(self) -> int:
        return (self.body + self.output_layer + self.skipped).stored_bytes


def header_end(file_start: bytes) -> int:
    """Where the header of a safetensors file ends. Raises ValueError for any other file."""
    header_bytes = int.from_bytes(file_start[:_LENGTH_BYTES], "little")
    if len(file_start) <= _LENGTH_BYTES or header_bytes > _MOST_HEADER_BYTES:
        raise ValueError("no safetensors header")
    return _LENGTH_BYTES + header_bytes


def parse_header(file_start: bytes, layers: int | None = None) -> Shard:
    """Raises ValueError unless `file_start` holds a whole safetensors header."""
    body = output_layer = skipped = Tensors()
    try:
        entries = json.loads(file_start[_LENGTH_BYTES : header_end(file_start)])
        entries.pop("__metadata__", None)
        for name, entry in entries.items():
            tensor = _tensor(entry["dtype"], *entry["data_offsets"])
            if name in ("lm_head.weight", "language_model.lm_head.weight"):
                output_layer = tensor
            elif _is_skipped(name, layers):
                skipped += tensor
            else:
                body += tensor
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("malformed safetensors header") from error
    has_embedding = any(name.endswith("embed_tokens.weight") for name in entries)
    return Shard(body, output_layer, has_embedding, skipped)


def _is_skipped(name: str, layers: int | None) -> bool:
    """DeepSeek and GLM number their draft layers on from the decoder's last."""
    layer = _DECODER_LAYER.match(name)
    return bool(_DRAFT.search(name) or (layer and layers and int(layer[1]) >= layers))


def _tensor(dtype: str, start: int, end: int) -> Tensors:
    size_bytes = end - start
    if not isinstance(size_bytes, int) or not 0 <= size_bytes < 2**44:
        raise ValueError("malformed tensor offsets")
    if dtype not in _FLOAT_BYTES:
        return Tensors(size_bytes)
    return Tensors(size_bytes, size_bytes, size_bytes // _FLOAT_BYTES[dtype])


def loaded_bytes(shards: Sequence[Shard], shape: ModelShape | None) -> int:
    """The size at the config's dtype, which is not always the one that the files were saved in."""
    total = sum((shard.body for shard in shards), Tensors())
    # Some tied models store the embedding twice, and vLLM skips the copy.
    if not (shape and shape.tied_embeddings and any(shard.has_embedding for shard in shards)):
        total = sum((shard.output_layer for shard in shards), total)
    if shape is None or shape.quantization:
        return total.stored_bytes
    cast_bytes = total.float_elements * ELEMENT_BYTES[shape.dtype]
    return total.stored_bytes - total.float_bytes + cast_bytes
