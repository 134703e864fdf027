"""Options that more than one command takes."""

from typing import Annotated

from typer import Option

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
    Option(metavar="NAME", help="A GPU, such as L4 or A100-80GB. Repeat in order of preference."),
]
NodesFile = Annotated[
    str | None, Option(metavar="FILE", help="Output of `kubectl get nodes -o yaml`; - for stdin.")
]
GpuCount = Annotated[
    int | None, Option(metavar="N", help="GPUs for one replica. Default: the fewest that fit.")
]
