"""Which files hold one set of a model's weights."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

ELEMENT_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}

_TRAINING_STATE = re.compile(r"((training_args|optimizer)\.bin|(optimizer|scheduler|scaler)\.pt)$")
# In vLLM's order of preference, each with the index that narrows it.
_INDEX_BY_FORMAT = {
    r"consolidated[^/]*\.safetensors": "consolidated.safetensors.index.json",
    r"[^./][^/]*\.safetensors": "model.safetensors.index.json",
    r"[^./][^/]*\.bin": "pytorch_model.bin.index.json",
    r"[^./][^/]*\.pt": None,
}
_SHARD = re.compile(r"(?P<stem>.+)-(?P<number>[0-9]+)-of-(?P<total>0*[0-9]{1,4})(?P<kind>\.\w+)")


@dataclass(frozen=True)
class WeightSet:
    """The weight files that vLLM would load, of several that a repository may hold."""

    files: list[str]
    index: str | None
    """When present, only the files that this index names are loaded."""


def choose_weight_set(listing: Collection[str]) -> WeightSet | None:
    """The files that vLLM would load. Sub-folders, such as original/, never count."""
    candidates = sorted(name for name in listing if not _TRAINING_STATE.search(name))
    for pattern, index in _INDEX_BY_FORMAT.items():
        if files := [name for name in candidates if re.fullmatch(pattern, name)]:
            return WeightSet(files, index if index in listing else None)
    return None


def missing_shards(files: Collection[str]) -> list[str]:
    """Gaps in names such as model-00002-of-00004.safetensors, for sets without an index."""
    numbers_by_series: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        numbers_by_series[shard["stem"], shard["total"], shard["kind"]].append(shard["number"])
    missing = []
    for (stem, total, kind), numbers in sorted(numbers_by_series.items()):
        present, digits = set(map(int, numbers)), min(map(len, numbers))
        # Some makers count from zero, and then `total` is either the count or the last number.
        last = int(total) - (0 in present)
        absent = [number for number in range(1, last + 1) if number not in present]
        missing += [f"{stem}-{number:0{digits}}-of-{total}{kind}" for number in absent]
    return missing
