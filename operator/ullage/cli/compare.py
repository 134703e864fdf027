"""`ullage compare`: seats and the price of a seat over GPUs, counts and context lengths."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from ullage.api.base import Json
from ullage.api.pool import GpuPool
from ullage.api.spec import MOST_TOKENS, GpuSpec, LLMDeploymentSpec
from ullage.cli import options
from ullage.cli.candidates import COMMON_GPUS, Candidates, from_cluster, from_names, from_prices
from ullage.cli.compare_lists import parse_counts, parse_lengths_tokens
from ullage.cli.compare_report import Report, as_csv, as_json, reworded
from ullage.cli.compare_view import print_comparison
from ullage.cli.documents import STANDARD_INPUT
from ullage.cli.inputs import (
    Declaration,
    Sources,
    bad_usage,
    declare_file,
    declare_model,
    declared_pools,
)
from ullage.cli.prices.headings import Basis
from ullage.cli.prices.reader import PriceList, read_prices
from ullage.cli.settings import given_settings, in_option_terms, parse_gpu_names
from ullage.cli.terminal import DOES_NOT_FIT, printable, refusals_as_bad_input
from ullage.gpus.nodes import pool_for_product
from ullage.sizing.comparison import Candidate, Comparison
from ullage.vllm.rules import context_limit_tokens
from ullage.vllm.versions import EngineVersion, choose_engine

_USUAL_LENGTHS_TOKENS = (4096, 8192, 32768)


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@dataclass(frozen=True)
class _Question:
    lengths_tokens: list[int]
    counts: list[int]
    gpu_names: list[str]
    price_list: PriceList | None


def compare(
    command: typer.Context,
    model: options.Model = None,
    file: options.ManifestFile = None,
    name: options.DeploymentName = None,
    model_files: options.ModelFiles = None,
    prices: Annotated[
        str | None, Option(metavar="FILE", help="Your price list in CSV or YAML; - for stdin.")
    ] = None,
    price_column: Annotated[
        str | None, Option(metavar="HEADING", help="Which price, when the list has several.")
    ] = None,
    price_per: Annotated[
        Basis | None, Option(help="What a price is for, when its heading does not say.")
    ] = None,
    nodes: options.NodesFile = None,
    gpu: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="GPUs, such as L4,A100-80GB.")
    ] = None,
    gpus: Annotated[
        list[str] | None,
        Option(
            "--gpus",
            "--tensor-parallel-size",
            metavar="N,...",
            help="GPU counts. Default: the fewest that fit, and the next.",
        ),
    ] = None,
    gpu_memory: options.GpuMemory = None,
    context: Annotated[
        list[str] | None,
        Option(
            "--context",
            "--max-model-len",
            metavar="TOKENS,...",
            help="Lengths. Default: 4k,8k,32k.",
        ),
    ] = None,
    typical: options.Typical = None,
    concurrency: options.Concurrency = None,
    min_tokens_per_second: options.MinTokensPerSecond = None,
    reserve: options.Reserve = None,
    engine_version: options.EngineVersion = None,
    revision: options.Revision = None,
    weights: options.Weights = None,
    dtype: options.Dtype = None,
    quantization: options.Quantization = None,
    kv_cache_dtype: options.KvCacheDtype = None,
    enforce_eager: options.EnforceEager = False,
    output: Annotated[Output, Option("--output", "-o", help="Format.")] = Output.TEXT,
) -> None:
    """Compare seats and the price of a seat over GPUs, GPU counts and context lengths.

    For example: ullage compare Qwen/Qwen3-8B --prices prices.csv --context 4k,32k

    The GPUs are those of --prices, --nodes or --gpu, or else a few common ones.
    """
    with refusals_as_bad_input(lambda text: _reword(text, bool(file))):
        if [file, nodes, prices].count(STANDARD_INPUT) > 1:
            raise bad_usage("Only one of -f, --nodes and --prices can read standard input.")
        if prices is None and (price_column or price_per):
            raise bad_usage("--price-column and --price-per go with --prices.")
        question = _Question(
            parse_lengths_tokens(context or []),
            parse_counts(gpus or []),
            parse_gpu_names(gpu or []),
            None if prices is None else read_prices(prices, price_column, price_per),
        )
        # The declaration is read once, with room for any size, and then planned at each.
        largest = {
            "context": None if file and not context else str(MOST_TOKENS),
            "gpus": max(question.counts, default=None),
            "gpu": question.gpu_names,
        }
        sources = Sources(nodes, model_files, name, given_settings(command.params | largest))
        report = _report(model, file, sources, question)
    report = reworded(report, lambda text: _reword(text, bool(file)))
    if output is Output.TEXT:
        print_comparison(report)
    elif output is Output.JSON:
        print(as_json(report))
    else:
        typer.echo(as_csv(report).encode(), nl=False)
        for note in report.notes:
            typer.echo(f"ullage: {printable(note)}", err=True)
    if not any(row.fits for row in report.rows):
        raise typer.Exit(DOES_NOT_FIT)


def _report(model: str | None, file: str | None, sources: Sources, question: _Question) -> Report:
    declared = _declare(model, file, sources, question)
    spec, version = declared.resource.spec, choose_engine(declared.resource.spec.engine).version
    if not declared.has_nodes:
        spec = _for_other_cards(spec, sources, question)
    lengths_tokens = question.lengths_tokens or [spec.context.max_tokens]
    if not (question.lengths_tokens or file):
        lengths_tokens = _usual_lengths_tokens(declared, version)
    comparison = Comparison(spec, declared.facts, version, lengths_tokens)
    candidates = _candidates(declared, question, comparison)
    if not candidates.found:
        raise bad_usage(" ".join(["No GPU is left to compare.", *candidates.notes[:3]]))
    price_list = question.price_list or PriceList()
    return Report(
        model=model or declared.resource.metadata.name,
        engine_version=str(version),
        currency=price_list.currency,
        period=price_list.period,
        context_tokens=lengths_tokens,
        typical_tokens=spec.context.typical_tokens,
        rows=comparison.rows(candidates.found, question.counts),
        notes=candidates.notes,
    )


def _declare(
    model: str | None, file: str | None, sources: Sources, question: _Question
) -> Declaration:
    def pools_for(spec: LLMDeploymentSpec, nodes: list[Json] | None) -> list[GpuPool]:
        if nodes is not None:
            if question.gpu_names and not spec.gpu.memory:
                # --gpu narrows the pools that exist, and does not ask for one to be grown.
                gpu = spec.gpu.model_copy(update={"products": None})
                spec = spec.model_copy(update={"gpu": gpu})
            return declared_pools(spec, nodes)
        spec = _for_other_cards(spec, sources, question)
        if question.price_list and not question.gpu_names:
            if spec.gpu.memory:
                raise bad_usage("With --prices, name the card of --gpu-memory with --gpu.")
            return []
        if spec.gpu.products or spec.gpu.memory:
            return declared_pools(spec, None)
        return [pool_for_product(name, spec.gpu) for name in COMMON_GPUS]

    if model and not file:
        return declare_model(model, sources, pools_for, "compare")
    if file and not model:
        return declare_file(file, sources, pools_for)
    raise bad_usage("Give either a model or -f FILE, as in `ullage compare Qwen/Qwen3-8B`.")


def _for_other_cards(
    spec: LLMDeploymentSpec, sources: Sources, question: _Question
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


def _candidates(declared: Declaration, question: _Question, comparison: Comparison) -> Candidates:
    pools = [pool for at, pool in enumerate(declared.pools) if pool not in declared.pools[:at]]
    notes = []
    if declared.has_nodes and question.gpu_names:
        named = {
            name: [pool for pool in pools if comparison.answers_to(pool, name)]
            for name in question.gpu_names
        }
        notes = [f"The cluster has no {name} to use." for name in named if not named[name]]
        pools = [pool for pool in pools if any(pool in found for found in named.values())]
    if question.gpu_names and not (declared.has_nodes or question.price_list):
        return from_names(question.gpu_names, declared.pools)
    if not question.price_list:
        return Candidates([Candidate(pool) for pool in pools], notes)
    if not declared.has_nodes:
        return from_prices(question.price_list.prices, pools, question.counts)
    priced = from_cluster(pools, question.price_list.prices, comparison)
    return replace(priced, notes=notes + priced.notes)


def _usual_lengths_tokens(declared: Declaration, version: EngineVersion) -> list[int]:
    shape = declared.facts.shape
    limit_tokens = context_limit_tokens(shape, version) if shape else MOST_TOKENS
    return sorted({min(tokens, limit_tokens) for tokens in _USUAL_LENGTHS_TOKENS})


def _reword(text: str, has_manifest: bool) -> str:
    # Without a budget there are no seats to compare, so that advice is of no use here.
    text = re.sub(r" [^.]* set engine\.allowUnverifiedPlan\.", "", text)
    return text if has_manifest else in_option_terms(text)
