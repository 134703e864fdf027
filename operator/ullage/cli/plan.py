"""`ullage plan`: the budget and the flags, with no cluster."""

import json
from typing import Annotated

import typer

from ullage.cli import options
from ullage.cli.options import Output
from ullage.cli.plan_view import print_plan
from ullage.cli.settings import given_settings, in_option_terms
from ullage.cli.terminal import DOES_NOT_FIT, refusals_as_bad_input
from ullage.inputs.declaration import Sources
from ullage.inputs.planned import plan_declared


def plan(
    command: typer.Context,
    model: options.Model = None,
    file: options.ManifestFile = None,
    name: options.DeploymentName = None,
    model_files: options.ModelFiles = None,
    gpu: options.GpuNames = None,
    nodes: options.NodesFile = None,
    gpus: options.GpuCount = None,
    gpu_memory: options.GpuMemory = None,
    context: Annotated[
        str | None,
        typer.Option(
            "--context",
            "--max-model-len",
            metavar="TOKENS",
            help="Longest request. Default: 8k, or the model's limit.",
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
    trust_remote_code: options.TrustRemoteCode = False,
    kv_cache_dtype: options.KvCacheDtype = None,
    enforce_eager: options.EnforceEager = False,
    cpu_offload: options.CpuOffload = None,
    no_gateway: options.NoGateway = False,
    gpu_memory_utilization: options.PinnedUtilization = None,
    max_num_seqs: options.PinnedSequences = None,
    max_num_batched_tokens: options.PinnedBatch = None,
    kv_cache_memory: options.PinnedCache = None,
    allow_unverified_plan: options.AllowUnverifiedPlan = False,
    items: Annotated[
        bool, typer.Option("--items", help="List what each part of the budget is the sum of.")
    ] = False,
    output: options.Format = Output.TEXT,
) -> None:
    """Show a model's GPU memory budget, its seats and the vLLM flags that follow.

    For example: ullage plan Qwen/Qwen3-8B --gpu L4 --context 8k

    With -f, options replace the same settings in the file.
    """
    reword = str if file else in_option_terms
    sources = Sources(nodes, model_files, name, given_settings(command.params))
    with refusals_as_bad_input(reword):
        planned = plan_declared(model, file, sources)
    if output is Output.JSON:
        print(json.dumps(planned.placement.plan.to_json(), indent=2))
    else:
        title = model or planned.resource.metadata.name
        print_plan(planned, title, reword, from_manifest=bool(file), itemized=items)
    if not planned.placement.runnable:
        raise typer.Exit(DOES_NOT_FIT)
