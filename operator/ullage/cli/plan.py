"""`ullage plan`: the budget and the flags, with no cluster."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from ullage.api.refusal import Refusal
from ullage.cli import options
from ullage.cli.inputs import Planned, Sources, plan_file, plan_model
from ullage.cli.plan_view import print_plan
from ullage.cli.settings import given_settings, in_option_terms
from ullage.cli.terminal import DOES_NOT_FIT, refusals_as_bad_input


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def plan(
    command: typer.Context,
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A hub id, a folder or a config.json.")
    ] = None,
    file: options.ManifestFile = None,
    name: options.DeploymentName = None,
    model_files: options.ModelFiles = None,
    gpu: options.GpuNames = None,
    nodes: options.NodesFile = None,
    gpus: options.GpuCount = None,
    gpu_memory: Annotated[
        str | None, _option("SIZE", "Memory of one GPU as CUDA sees it, such as 22Gi.")
    ] = None,
    context: Annotated[
        str | None, _option("TOKENS", "Longest request. Default: 8k, or the model's limit.")
    ] = None,
    typical: Annotated[
        str | None, _option("TOKENS", "Usual request. Concurrency is then planned at this length.")
    ] = None,
    concurrency: Annotated[int | None, _option("N", "Requests that a replica must seat.")] = None,
    min_tokens_per_second: Annotated[
        int | None, _option("N", "Output speed that each user must get, by estimate.")
    ] = None,
    reserve: Annotated[
        str | None, _option("PERCENT", "Share of each GPU to keep free. Default: 10.")
    ] = None,
    engine_version: Annotated[str | None, _option("VERSION", "The vLLM to plan for.")] = None,
    revision: Annotated[str | None, _option("REF", "Branch, tag or commit on the hub.")] = None,
    weights: Annotated[
        str | None, _option("SIZE", "The whole model as loaded, such as 15.3Gi.")
    ] = None,
    dtype: Annotated[str | None, _option("TYPE", "auto, bfloat16, float16 or float32.")] = None,
    quantization: Annotated[str | None, _option("METHOD", "vLLM's method, such as fp8.")] = None,
    kv_cache_dtype: Annotated[
        str | None, _option("TYPE", "auto, fp8, fp8_e4m3 or fp8_e5m2.")
    ] = None,
    enforce_eager: Annotated[
        bool, typer.Option("--enforce-eager", help="Skip CUDA graphs and compilation.")
    ] = False,
    cpu_offload: Annotated[
        str | None, _option("SIZE", "Weights of each GPU to keep in host memory.")
    ] = None,
    gpu_memory_utilization: Annotated[float | None, _option("SHARE", "Pin this flag.")] = None,
    max_num_seqs: Annotated[int | None, _option("N", "Pin this flag.")] = None,
    max_num_batched_tokens: Annotated[str | None, _option("TOKENS", "Pin this flag.")] = None,
    kv_cache_memory: Annotated[str | None, _option("SIZE", "Pin the cache on each GPU.")] = None,
    allow_unverified_plan: Annotated[
        bool,
        typer.Option(
            "--allow-unverified-plan", help="Give flags for a model that is unsized or too large."
        ),
    ] = False,
    output: Annotated[Output, typer.Option("--output", "-o", help="Format.")] = Output.TEXT,
) -> None:
    """Show a model's GPU memory budget, its seats and the vLLM flags that follow.

    For example: ullage plan Qwen/Qwen3-8B --gpu L4 --context 8k

    With -f, options replace the same settings in the file.
    """
    reword = str if file else in_option_terms
    sources = Sources(nodes, model_files, name, given_settings(command.params))
    with refusals_as_bad_input(reword):
        planned = _plan(model, file, sources)
    if output is Output.JSON:
        print(json.dumps(planned.placement.plan.to_json(), indent=2))
    else:
        print_plan(planned, model or planned.resource.metadata.name, reword)
    if not planned.placement.runnable:
        raise typer.Exit(DOES_NOT_FIT)


def _plan(model: str | None, file: str | None, sources: Sources) -> Planned:
    if model and not file:
        return plan_model(model, sources)
    if file and not model:
        return plan_file(file, sources)
    raise Refusal(
        "InvalidOption",
        "Give either a model or -f FILE, as in `ullage plan Qwen/Qwen3-8B --gpu L4`.",
    )
