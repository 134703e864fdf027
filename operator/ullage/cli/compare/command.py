"""The options of `ullage compare`, and its output."""

import re
from enum import StrEnum
from functools import partial
from typing import Annotated, Literal

import typer
from typer import Option

from ullage.api.spec import MOST_TOKENS
from ullage.cli import options
from ullage.cli.settings import given_settings, in_option_terms
from ullage.cli.terminal import DOES_NOT_FIT, bad_usage, printable, refusals_as_bad_input
from ullage.inputs.declaration import Sources
from ullage.inputs.files import STANDARD_INPUT
from ullage.inputs.overrides import parse_gpu_names


class ComparisonFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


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
        Literal["gpu", "instance"] | None,
        Option(help="What a price is for, when its heading does not say."),
    ] = None,
    decimal_mark: Annotated[
        Literal[".", ","] | None, Option(help="For a price such as 1,234, which can be either.")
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
    output: Annotated[
        ComparisonFormat, Option("--output", "-o", help="Format.")
    ] = ComparisonFormat.TEXT,
) -> None:
    """Compare seats and the price of a seat over GPUs, GPU counts and context lengths.

    For example: ullage compare Qwen/Qwen3-8B --prices prices.csv --context 4k,32k

    The GPUs are those of --prices, --nodes or --gpu, or else a few common ones.
    """
    from ullage.cli.compare.export import as_csv, as_json, reworded
    from ullage.cli.compare.lists import parse_counts, parse_lengths_tokens
    from ullage.cli.compare.view import print_comparison
    from ullage.compare.question import Question, answer
    from ullage.inputs.prices.reader import read_prices

    reword = partial(_reword, has_manifest=bool(file))
    with refusals_as_bad_input(reword):
        if [file, nodes, prices].count(STANDARD_INPUT) > 1:
            raise bad_usage("Only one of -f, --nodes and --prices can read standard input.")
        if prices is None and (price_column or price_per or decimal_mark):
            raise bad_usage("--price-column, --price-per and --decimal-mark go with --prices.")
        question = Question(
            parse_lengths_tokens(context or []),
            parse_counts(gpus or []),
            parse_gpu_names(gpu or []),
            None if prices is None else read_prices(prices, price_column, price_per, decimal_mark),
        )
        # The declaration is read once, with room for any size, and then planned at each.
        largest = {
            "context": None if file and not context else str(MOST_TOKENS),
            "gpus": max(question.counts, default=None),
            "gpu": question.gpu_names,
        }
        sources = Sources(nodes, model_files, name, given_settings(command.params | largest))
        report = answer(model, file, sources, question)
    report = reworded(report, reword)
    if output is ComparisonFormat.TEXT:
        print_comparison(report)
    elif output is ComparisonFormat.JSON:
        print(as_json(report))
    else:
        typer.echo(as_csv(report).encode(), nl=False)
        for note in report.notes:
            typer.echo(f"ullage: {printable(note)}", err=True)
    if not any(row.fits for row in report.rows):
        raise typer.Exit(DOES_NOT_FIT)


def _reword(text: str, has_manifest: bool) -> str:
    # Without a budget there are no seats to compare, so that advice is of no use here.
    text = re.sub(r" [^.]* set engine\.allowUnverifiedPlan\.", "", text)
    return text if has_manifest else in_option_terms(text)
