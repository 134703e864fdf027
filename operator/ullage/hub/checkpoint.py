"""Facts from a model's files, wherever they lie. Only configs, indexes and headers are read."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Protocol

from ullage.api.conditions import Reason
from ullage.api.facts import FactsSource, ModelFacts
from ullage.api.refusal import Refusal
from ullage.api.text import decode_text
from ullage.api.units import MIB, counted, format_size
from ullage.models.config import facts_from_settings
from ullage.models.quantization import quantization_method
from ullage.models.settings import InvalidConfig, Settings, parse_settings, shown
from ullage.models.tensors import Shard, Tensors, header_end, loaded_bytes, parse_header
from ullage.models.weights import WeightSet, choose_weight_set, missing_shards

CONFIG = "config.json"
MOST_CONFIG_BYTES = 4 * MIB
_MOST_INDEX_BYTES = 32 * MIB
_USUAL_HEADER_BYTES = 64 * 1024
_PARALLEL_READS = 16
_LFS_POINTER = b"version https://git-lfs"
# Older tools leave config.json silent about quantization and write a file of their own.
_QUANTIZATION_BY_FILE = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}


class FileStart(NamedTuple):
    """The first bytes of a file, and its whole size if that is known."""

    data: bytes
    file_bytes: int | None


class ModelFiles(Protocol):
    """A model's files, on the hub or in a folder."""

    @property
    def label(self) -> str:
        """The repository or folder, for messages."""

    @property
    def listing(self) -> Collection[str]:
        """Paths of the files, relative and with forward slashes."""

    def read_start(self, name: str, most_bytes: int) -> FileStart: ...


def read_checkpoint(files: ModelFiles, source: FactsSource) -> ModelFacts:
    facts = _describe(files, source)
    weight_set = choose_weight_set(files.listing)
    if weight_set is None:
        # A folder on a laptop may be there only to plan from. An engine needs the weights.
        if source == "folder":
            return facts
        raise _no_weights(files)
    names = _complete_files(files, weight_set)
    layers = facts.shape.layers if facts.shape else None
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        shards = list(pool.map(partial(_read_shard, files, layers), names))
    weights_bytes = loaded_bytes(shards, facts.shape)
    if not weights_bytes:
        raise _no_weights(files)
    return facts.model_copy(update={"weights_bytes": weights_bytes, "weights_source": "files"})


def read_whole(files: ModelFiles, name: str, most_bytes: int) -> bytes:
    data = files.read_start(name, most_bytes + 1).data
    if len(data) > most_bytes:
        raise Refusal(
            Reason.INVALID_MODEL_CONFIG,
            f"{name} in {files.label} is larger than the {format_size(most_bytes)} that Ullage "
            "reads. Check that it is the right file.",
        )
    return data


def _describe(files: ModelFiles, source: FactsSource) -> ModelFacts:
    if CONFIG not in files.listing:
        if "params.json" in files.listing and choose_weight_set(files.listing):
            unsupported = "this model has Mistral's params.json and no config.json"
            return ModelFacts(source=source, unsupported=unsupported)
        raise _no_config(files)
    config = parse_settings(read_whole(files, CONFIG, MOST_CONFIG_BYTES))
    name = next((name for name in _QUANTIZATION_BY_FILE if name in files.listing), None)
    if name and not quantization_method(config):
        try:
            stated = parse_settings(read_whole(files, name, MOST_CONFIG_BYTES)).values
        except InvalidConfig:
            raise _damaged(files, name, "is not a JSON object") from None
        quantization = stated | {"quant_method": _QUANTIZATION_BY_FILE[name]}
        config = Settings(config.values | {"quantization_config": quantization})
    return facts_from_settings(config, source)


def _no_config(files: ModelFiles) -> Refusal:
    folders = sorted(n.rpartition("/")[0] for n in files.listing if n.endswith(f"/{CONFIG}"))
    if folders:
        others = f" and {counted(len(folders) - 1, 'other')}" if folders[1:] else ""
        hint = f"It is in the sub-folder {shown(folders[0])}{others}: point at that folder."
    elif "adapter_config.json" in files.listing:
        hint = "It holds a LoRA adapter: name the base model instead."
    elif _has_gguf(files):
        return _no_weights(files)
    else:
        hint = "Name a model in the Transformers format, which has one beside its weights."
    return Refusal(Reason.INVALID_MODEL_CONFIG, f"{files.label} has no {CONFIG}. {hint}")


def _has_gguf(files: ModelFiles) -> bool:
    return any(name.endswith(".gguf") for name in files.listing)


def _no_weights(files: ModelFiles) -> Refusal:
    if _has_gguf(files):
        problem = "has only GGUF weights. Use the model's safetensors, AWQ, GPTQ or FP8 release."
    else:
        problem = (
            f"has no .safetensors, .bin or .pt weights beside its {CONFIG}. Add them, or name a "
            "model that has them."
        )
    return Refusal(Reason.NO_WEIGHTS, f"{files.label} {problem}")


def _complete_files(files: ModelFiles, weight_set: WeightSet) -> list[str]:
    if weight_set.index:
        names = _indexed_files(files, weight_set.index)
        missing = [name for name in names if name not in files.listing]
    else:
        names = weight_set.files
        missing = missing_shards(names)
    if missing:
        raise Refusal(
            Reason.NO_WEIGHTS,
            f"{files.label} lacks {counted(len(missing), 'weight file')}, starting with "
            f"{shown(missing[0])}. Finish the download or upload.",
        )
    return names


def _indexed_files(files: ModelFiles, index: str) -> list[str]:
    """The index's total_size is left unread: publishers often get it wrong."""
    try:
        text = decode_text(read_whole(files, index, _MOST_INDEX_BYTES))
        return sorted({str(name) for name in json.loads(text)["weight_map"].values()})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise _damaged(files, index, "is not a weight index") from None


def _read_shard(files: ModelFiles, layers: int | None, name: str) -> Shard:
    start, file_bytes = files.read_start(name, _USUAL_HEADER_BYTES)
    if start.startswith(_LFS_POINTER):
        problem = "is a Git LFS pointer, not the weights"
        raise _damaged(files, name, problem, "Run `git lfs pull` there")
    if not name.endswith(".safetensors"):
        if not file_bytes:
            raise _damaged(files, name, "is empty or of unknown size")
        return Shard(Tensors(file_bytes))
    try:
        end = header_end(start)
        header = start if end <= len(start) else files.read_start(name, end).data
        shard = parse_header(header, layers)
    except ValueError:
        raise _damaged(files, name, "is not a safetensors file") from None
    if file_bytes is not None and file_bytes < end + shard.data_bytes:
        sizes = f"{file_bytes:,} of {end + shard.data_bytes:,} bytes"
        raise _damaged(files, name, f"is cut short at {sizes}")
    return shard


def _damaged(
    files: ModelFiles, name: str, problem: str, fix: str = "Download or upload it again"
) -> Refusal:
    return Refusal(Reason.NO_WEIGHTS, f"{shown(name)} in {files.label} {problem}. {fix}.")
