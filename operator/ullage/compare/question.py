"""From what was asked to the rows of a comparison."""

from dataclasses import dataclass, replace
from functools import partial

from ullage.api.base import Json, Record
from ullage.api.pool import GpuPool
from ullage.api.spec import MOST_TOKENS, GpuSpec, LLMDeploymentSpec
from ullage.compare.candidates import (
    COMMON_GPUS,
    GpuShortlist,
    from_cluster,
    from_names,
    from_prices,
)
from ullage.gpus.pools import pool_for_product
from ullage.inputs.declaration import Declaration, Sources, declare, declared_pools
from ullage.inputs.overrides import bad_usage
from ullage.inputs.prices.reader import PriceList
from ullage.sizing.comparison import Candidate, Comparison, Row
from ullage.vllm.rules import context_limit_tokens
from ullage.vllm.versions import EngineVersion, choose_engine

_USUAL_LENGTHS_TOKENS = (4096, 8192, 32768)


@dataclass(frozen=True)
class Question:
    """What to compare. An empty list leaves the choice to Ullage."""

    lengths_tokens: list[int]
    counts: list[int]
    gpu_names: list[str]
    price_list: PriceList | None


class ComparisonReport(Record):
    model: str
    engine_version: str
    currency: str | None
    period: str | None
    context_tokens: list[int]
    typical_tokens: int | None
    rows: list[Row]
    notes: list[str]


def answer(
    model: str | None, file: str | None, sources: Sources, question: Question
) -> ComparisonReport:
    declared = declare(model, file, sources, partial(_pools, sources, question), "compare")
    spec, version = declared.resource.spec, choose_engine(declared.resource.spec.engine).version
    if not declared.nodes:
        spec = _for_other_cards(spec, sources, question)
    lengths_tokens = question.lengths_tokens or [spec.context.max_tokens]
    if not (question.lengths_tokens or file):
        lengths_tokens = _usual_lengths_tokens(declared, version)
    comparison = Comparison(spec, declared.facts, version, lengths_tokens)
    candidates = _candidates(declared, question, comparison)
    if not candidates.found:
        raise bad_usage(" ".join(["No GPU is left to compare.", *candidates.notes[:3]]))
    price_list = question.price_list or PriceList()
    return ComparisonReport(
        model=model or declared.resource.metadata.name,
        engine_version=str(version),
        currency=price_list.currency,
        period=price_list.period,
        context_tokens=lengths_tokens,
        typical_tokens=spec.context.typical_tokens,
        rows=comparison.rows(candidates.found, question.counts),
        notes=candidates.notes,
    )


def _pools(
    sources: Sources, question: Question, spec: LLMDeploymentSpec, nodes: list[Json] | None
) -> list[GpuPool]:
    if nodes is not None:
        if question.gpu_names and not spec.gpu.memory:
            # --gpu narrows the pools that exist, and does not ask for one to be grown.
            spec = spec.model_copy(update={"gpu": spec.gpu.model_copy(update={"products": None})})
        return declared_pools(spec, nodes)
    spec = _for_other_cards(spec, sources, question)
    if question.price_list and not question.gpu_names:
        if spec.gpu.memory:
            raise bad_usage("With --prices, name the card of --gpu-memory with --gpu.")
        return []
    if spec.gpu.products or spec.gpu.memory:
        return declared_pools(spec, None)
    return [pool_for_product(name, spec.gpu) for name in COMMON_GPUS]


def _for_other_cards(
    spec: LLMDeploymentSpec, sources: Sources, question: Question
) -> LLMDeploymentSpec:
    """A manifest's GPU memory and resource describe its own card, not those to compare."""
    if not (question.gpu_names or question.price_list):
        return spec
    gpu = GpuSpec(
        products=question.gpu_names or None,
        count=spec.gpu.count,
        memory=spec.gpu.memory if "--gpu-memory" in sources.settings else None,
        reserve_percent=spec.gpu.reserve_percent,
    )
    return spec.model_copy(update={"gpu": gpu})


def _candidates(declared: Declaration, question: Question, comparison: Comparison) -> GpuShortlist:
    pools = [pool for at, pool in enumerate(declared.pools) if pool not in declared.pools[:at]]
    notes = []
    if declared.nodes and question.gpu_names:
        named = {
            name: [pool for pool in pools if comparison.answers_to(pool, name)]
            for name in question.gpu_names
        }
        notes = [f"The cluster has no {name} to use." for name in named if not named[name]]
        pools = [pool for pool in pools if any(pool in found for found in named.values())]
    if question.gpu_names and not (declared.nodes or question.price_list):
        return from_names(question.gpu_names, declared.pools)
    if not question.price_list:
        return GpuShortlist([Candidate(pool) for pool in pools], notes)
    if not declared.nodes:
        return from_prices(question.price_list.prices, pools, question.counts)
    priced = from_cluster(pools, question.price_list.prices, comparison)
    return replace(priced, notes=notes + priced.notes)


def _usual_lengths_tokens(declared: Declaration, version: EngineVersion) -> list[int]:
    shape = declared.facts.shape
    limit_tokens = context_limit_tokens(shape, version) if shape else MOST_TOKENS
    return sorted({min(tokens, limit_tokens) for tokens in _USUAL_LENGTHS_TOKENS})
