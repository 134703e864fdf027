"""From what was asked to the rows of a comparison."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ullage.api.base import Json, Record
from ullage.api.pool import GpuPool
from ullage.api.refusal import bad_usage
from ullage.api.spec import MOST_TOKENS, GpuSpec, LLMDeploymentSpec
from ullage.compare.candidates import GpuShortlist
from ullage.gpus.pools import pool_for_product
from ullage.inputs.declaration import Declaration, Sources, declare, declared_pools
from ullage.inputs.overrides import parse_tokens
from ullage.inputs.prices import PriceList
from ullage.sizing.comparison import SHORTEST_TOKENS, Candidate, Comparison, Row
from ullage.sizing.splits import MOST_GPUS
from ullage.vllm.rules import context_limit_tokens

_COMMON_GPUS = ("L4", "L40S", "A100-80GB", "H100", "H200")
_USUAL_LENGTHS_TOKENS = (4096, 8192, 32768)
_MOST_VALUES = 16
# A comma before exactly three digits groups thousands, as in 8,192. Any other separates.
_LIST_ITEM = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?![^,;\s])|[0-9.]+ [kKmM](?![^,;\s])|[^,;\s]+")


class ComparisonReport(Record):
    model: str
    engine_version: str
    currency: str | None
    period: str | None
    context_tokens: list[int]
    typical_tokens: int | None
    rows: list[Row]
    notes: list[str]


@dataclass(frozen=True)
class Question:
    """What to compare. An empty list leaves the choice to Ullage."""

    sources: Sources
    lengths_tokens: list[int]
    counts: list[int]
    gpu_names: list[str]
    price_list: PriceList | None

    def answer(self, model: str | None, file: str | None) -> ComparisonReport:
        declared = declare(model, file, self.sources, self._pools, "compare")
        spec, version, shape = declared.resource.spec, declared.engine.version, declared.facts.shape
        if not declared.nodes:
            spec = self._for_other_cards(spec)
        lengths_tokens = self.lengths_tokens or [spec.context.max_tokens]
        if not (self.lengths_tokens or file):
            limit_tokens = context_limit_tokens(shape, version) if shape else MOST_TOKENS
            lengths_tokens = sorted({min(tokens, limit_tokens) for tokens in _USUAL_LENGTHS_TOKENS})
        comparison = Comparison(spec, declared.facts, version, lengths_tokens)
        shortlist = self._shortlist(declared, comparison)
        if not shortlist.found:
            raise bad_usage(" ".join(["No GPU is left to compare.", *shortlist.notes[:3]]))
        return ComparisonReport(
            model=model or declared.resource.metadata.name,
            engine_version=str(version),
            currency=self.price_list.currency if self.price_list else None,
            period=self.price_list.period if self.price_list else None,
            context_tokens=lengths_tokens,
            typical_tokens=spec.context.typical_tokens,
            rows=comparison.rows(shortlist.found, self.counts),
            notes=shortlist.notes,
        )

    def _pools(self, spec: LLMDeploymentSpec, nodes: list[Json] | None) -> list[GpuPool]:
        if nodes is not None:
            if self.gpu_names and not spec.gpu.memory:
                # --gpu narrows the pools that exist, and does not ask for one to be grown.
                gpu = spec.gpu.model_copy(update={"products": None})
                spec = spec.model_copy(update={"gpu": gpu})
            return declared_pools(spec, nodes)
        spec = self._for_other_cards(spec)
        if self.price_list and not self.gpu_names:
            if spec.gpu.memory:
                raise bad_usage("With --prices, name the card of --gpu-memory with --gpu.")
            return []
        if spec.gpu.products or spec.gpu.memory:
            return declared_pools(spec, None)
        return [pool_for_product(name, spec.gpu) for name in _COMMON_GPUS]

    def _for_other_cards(self, spec: LLMDeploymentSpec) -> LLMDeploymentSpec:
        """A manifest's GPU memory and resource describe its own card, not those to compare."""
        if not (self.gpu_names or self.price_list):
            return spec
        gpu = GpuSpec(
            products=self.gpu_names or None,
            count=spec.gpu.count,
            memory=spec.gpu.memory if "--gpu-memory" in self.sources.settings else None,
            reserve_percent=spec.gpu.reserve_percent,
        )
        return spec.model_copy(update={"gpu": gpu})

    def _shortlist(self, declared: Declaration, comparison: Comparison) -> GpuShortlist:
        shortlist, names = GpuShortlist(), self.gpu_names
        pools = [pool for at, pool in enumerate(declared.pools) if pool not in declared.pools[:at]]
        if declared.nodes and names:
            named = {name: [p for p in pools if comparison.answers_to(p, name)] for name in names}
            shortlist.notes = [f"The cluster has no {n} to use." for n in named if not named[n]]
            pools = [pool for pool in pools if any(pool in found for found in named.values())]
        if self.price_list and declared.nodes:
            shortlist.add_pools(pools, self.price_list.prices, comparison)
        elif self.price_list:
            shortlist.add_listed(self.price_list.prices, pools, self.counts)
        elif names and not declared.nodes:
            shortlist.add_named(names, declared.pools)
        else:
            shortlist.found += map(Candidate, pools)
        return shortlist


def parse_list(option: str, values: list[str] | None, parse: Callable[[str], int]) -> list[int]:
    """An option that takes several numbers, with commas between or repeated."""
    groups = [_LIST_ITEM.findall(value) for value in values or []]
    if not all(0 < len(items) <= _MOST_VALUES for items in groups):
        raise bad_usage(f"{option} takes 1 to {_MOST_VALUES} values, with commas between.")
    try:
        return sorted({parse(item) for items in groups for item in items})
    except ValueError as error:
        raise bad_usage(f"{option}: {error}.") from None


def parse_length(text: str) -> int:
    tokens = parse_tokens(text)
    # 262,144 is one length, where 256,512 may be two.
    if re.fullmatch(r"[1-9][0-9]{2}(,[1-9][0-9]{2})+", text) and tokens % 1024:
        fix = f"Write {tokens}, or repeat --context for each"
        raise ValueError(f"{text!r} could be one length or several. {fix}")
    if not SHORTEST_TOKENS <= tokens <= MOST_TOKENS:
        fix = "Give each length its own unit, as in 4k,8k"
        raise ValueError(f"{text!r} is not from {SHORTEST_TOKENS} to {MOST_TOKENS:,} tokens. {fix}")
    return tokens


def parse_count(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,2}", text) and 1 <= int(text) <= MOST_GPUS):
        raise ValueError(f"{text!r} is not a count from 1 to {MOST_GPUS}, as in 1,2,4")
    return int(text)
