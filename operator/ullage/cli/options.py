"""Options that more than one command takes."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from ullage.process.logs import LogFormat


def option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text)


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


Format = Annotated[Output, Option("--output", "-o", help="Format.")]
Logging = Annotated[LogFormat, Option(help="With auto: text at a terminal, and else JSON.")]
ManifestFile = Annotated[
    str | None,
    Option("--file", "-f", metavar="FILE", help="An LLMDeployment in YAML or JSON; - for stdin."),
]
DeploymentName = Annotated[
    str | None, Option(metavar="NAME", help="Which LLMDeployment, when the file holds several.")
]
ModelFiles = Annotated[
    str | None,
    Option(metavar="PATH", help="With -f: a local copy of the model's folder or config.json."),
]
GpuNames = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="GPUs or instance types by preference, such as L4,A100-80GB."),
]
NodesFile = Annotated[
    str | None, Option(metavar="FILE", help="Output of `kubectl get nodes -o yaml`; - for stdin.")
]
GpuCount = Annotated[
    int | None,
    Option(
        "--gpus",
        "--tensor-parallel-size",
        metavar="N",
        help="GPUs for one replica. Default: the fewest that fit.",
    ),
]
Model = Annotated[
    str | None, Argument(metavar="MODEL", help="A hub id, a folder or a config.json.")
]
GpuMemory = Annotated[
    str | None, Option(metavar="SIZE", help="Memory of one GPU as CUDA sees it, such as 22Gi.")
]
Typical = Annotated[
    str | None,
    Option(metavar="TOKENS", help="Usual request. Concurrency is then planned at this length."),
]
Concurrency = Annotated[int | None, Option(metavar="N", help="Requests that a replica must seat.")]
MinTokensPerSecond = Annotated[
    int | None, Option(metavar="N", help="Estimated speed that each user must get.")
]
Reserve = Annotated[
    str | None, Option(metavar="PERCENT", help="Share of each GPU to keep free. Default: 10.")
]
EngineVersion = Annotated[str | None, Option(metavar="VERSION", help="The vLLM to plan for.")]
Revision = Annotated[str | None, Option(metavar="REF", help="Branch, tag or commit on the hub.")]
Weights = Annotated[
    str | None, Option(metavar="SIZE", help="The whole model as loaded, such as 15.3Gi.")
]
Dtype = Annotated[str | None, Option(metavar="TYPE", help="auto, bfloat16, float16 or float32.")]
Quantization = Annotated[str | None, Option(metavar="METHOD", help="vLLM's method, such as fp8.")]
KvCacheDtype = Annotated[
    str | None, Option(metavar="TYPE", help="auto, fp8, fp8_e4m3 or fp8_e5m2.")
]
EnforceEager = Annotated[bool, Option("--enforce-eager", help="Skip CUDA graphs and compilation.")]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Let vLLM run the model's own code.")
]
CpuOffload = Annotated[
    str | None, Option(metavar="SIZE", help="Weights of each GPU to keep in host memory.")
]
NoGateway = Annotated[
    bool, Option("--no-gateway", help="For a vLLM with no Ullage gateway before it.")
]
PinnedUtilization = Annotated[float | None, Option(metavar="SHARE", help="Pin this flag.")]
PinnedSequences = Annotated[int | None, Option(metavar="N", help="Pin this flag.")]
PinnedBatch = Annotated[str | None, Option(metavar="TOKENS", help="Pin this flag.")]
PinnedCache = Annotated[str | None, Option(metavar="SIZE", help="Pin the cache on each GPU.")]
AllowUnverifiedPlan = Annotated[
    bool, Option("--allow-unverified-plan", help="Go on with a model that is unsized or too large.")
]
