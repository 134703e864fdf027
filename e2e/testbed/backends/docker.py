"""Building with Docker or Podman."""

from pathlib import Path

from testbed.build_context import snapshot
from testbed.processes import run


def build_image(program: str, repository: str, context: Path) -> str:
    with snapshot(context) as source:
        reference = f"{repository}:{source.tag}"
        if not run([program, "images", "--quiet", reference]).strip():
            run([program, "build", "--tag", reference, source.folder])
    return reference
