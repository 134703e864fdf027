"""The options of `ullage compare`, and its output."""

import json
import re
from typing import Annotated, Literal

import typer
from typer import Option

from ullage.api.refusal import bad_usage
from ullage.api.spec import MOST_TOKENS
from ullage.cli import options
from ullage.cli.options import option
from ullage.cli.settings import given_settings, in_option_terms
from ullage.cli.terminal import DOES_NOT_FIT, printable, refusals_as_bad_input
from ullage.inputs.declaration import Sources
from ullage.inputs.files import STANDARD_INPUT, quoted
from ullage.inputs.overrides import parse_gpu_names

_COUNTS_HELP = "GPU counts. Default: the fewest that fit, and the next."
_LENGTHS_HELP = "Lengths. Default: 4k,8k,32k."


def compare(
    command: typer.Context,
    model: options.Model = None,
    file: options.ManifestFile = None,
    name: options.DeploymentName = None,
    model_files: options.ModelFiles = None,
    prices: Annotated[
        str | None, option("FILE", "A price list in CSV or YAML; - for stdin.")
    ] = None,
    price_column: Annotated[str | None, option("HEADING", "Which of several prices.")] = None,
    price_per: Annotated[
        Literal["gpu", "instance"] | None,
        Option(help="What a price is for, when its heading does not say."),
    ] = None,
    decimal_mark: Annotated[
        Literal[".", ","] | None, Option(help="For a price such as 1,234, which can be either.")
    ] = None,
    nodes: options.NodesFile = None,
    gpu: Annotated[list[str] | None, option("NAME,...", "GPUs, such as L4,A100-80GB.")] = None,
    gpus: Annotated[
        list[str] | None, option("N,...", _COUNTS_HELP, "--gpus", "--tensor-parallel-size")
    ] = None,
    gpu_memory: options.GpuMemory = None,
    context: Annotated[
        list[str] | None, option("TOKENS,...", _LENGTHS_HELP, "--context", "--max-model-len")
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
        Literal["text", "json", "csv"], Option("--output", "-o", help="Format.")
    ] = "text",
) -> None:
    """Compare seats and the price of a seat over GPUs, GPU counts and context lengths.

    For example: ullage compare Qwen/Qwen3-8B --prices prices.csv --context 4k,32k

    The GPUs are those of --prices, --nodes or --gpu, or else a few common ones.
    """
    from ullage.cli.compare.view import as_csv, print_comparison, reworded
    from ullage.compare.question import Question, parse_count, parse_length, parse_list
    from ullage.inputs.prices import read_prices

    def reword(text: str) -> str:
        # Without a budget there are no seats to compare, so that advice is of no use here.
        text = re.sub(r" [^.]* set engine\.allowUnverifiedPlan\.", "", text)
        return text if file else in_option_terms(text)

    with refusals_as_bad_input(reword):
        if [file, nodes, prices].count(STANDARD_INPUT) > 1:
            raise bad_usage("Only one of -f, --nodes and --prices can read standard input.")
        if prices is None and (price_column or price_per or decimal_mark):
            raise bad_usage("--price-column, --price-per and --decimal-mark go with --prices.")
        lengths_tokens = parse_list("--context", context, parse_length)
        counts, names = parse_list("--gpus", gpus, parse_count), parse_gpu_names(gpu or [])
        price_list = (
            None if prices is None else read_prices(prices, price_column, price_per, decimal_mark)
        )
        # The declaration is read once, with room for any size, and then planned at each.
        longest = None if file and not context else str(MOST_TOKENS)
        largest = {"context": longest, "gpus": max(counts, default=None)}
        sources = Sources(nodes, model_files, name, given_settings(command.params | largest))
        report = Question(sources, lengths_tokens, counts, names, price_list).answer(model, file)
    report = reworded(report, reword)
    if price_list and (ignored := ", ".join(map(quoted, price_list.ignored_headings))):
        report.notes.append(f"These columns of the price list are ignored: {ignored}.")
    if output == "text":
        print_comparison(report)
    elif output == "json":
        # Every key is always present. What is unknown is null.
        print(json.dumps(report.model_dump(mode="json", by_alias=True), indent=2))
    else:
        typer.echo(as_csv(report).encode(), nl=False)
        for note in report.notes:
            typer.echo(f"ullage: {printable(note)}", err=True)
    if not any(row.fits for row in report.rows):
        raise typer.Exit(DOES_NOT_FIT)
