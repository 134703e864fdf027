"""Images for the local node, built without a registry or a daemon and kept as archives."""

import hashlib
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testbed.build_context import snapshot
from testbed.cache import cached_folder, locked
from testbed.node import settings
from testbed.node.buildah import buildah, builder_dir, run_step_flags, run_unshared
from testbed.node.debian import debian_program, debian_root
from testbed.processes import Command, run

ARCHIVES_KEPT_PER_IMAGE = 2

# A stand-in for the official Python image: `python` and `pip` just work.
BASE_RECIPE = [
    "--mode=root",
    "--variant=apt",
    "--include=ca-certificates,python3,python3-pip,python3-venv,python-is-python3",
    "--dpkgopt=force-unsafe-io",
    '--customize-hook=rm -rf "$1"/usr/share/doc/* "$1"/usr/share/locale/*',
    '--customize-hook=rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    '--customize-hook=rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap',  # holds the host's proxy
    "bookworm",
]
BASE_DOCKERFILE = """FROM scratch
ADD root.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
CMD ["python3"]
"""
SANDBOX_DOCKERFILE = """FROM scratch
COPY busybox /busybox
ENTRYPOINT ["/busybox", "sleep", "2147483647"]
"""


@dataclass(frozen=True)
class Image:
    reference: str
    archive: Path


def ctr_command(*args: str | Path) -> list[str | Path]:
    """To be run in the node's mount namespace."""
    flags = [f"--address={settings.CONTAINERD_SOCKET}", "--namespace=k8s.io"]
    return [debian_program("ctr"), *flags, *args]


def import_command(image: Image) -> list[str | Path]:
    return ctr_command("images", "import", image.archive)


def build_image(name: str, context: Path) -> Image:
    base = base_image()
    with snapshot(context, base) as source, locked(f"images/archives/{name}"):
        archives = builder_dir() / "archives" / name
        image = Image(f"localhost/{name}:{source.tag}", archives / f"{source.tag}.tar")
        if not image.archive.exists():
            flags = ["--layers", f"--build-arg=BASE_IMAGE={base}"]
            _build(image.reference, source.folder, flags)
            _export(image)
        image.archive.touch()
        by_last_use = sorted(archives.glob("*.tar"), key=lambda path: path.stat().st_mtime)
        for old in by_last_use[:-ARCHIVES_KEPT_PER_IMAGE]:
            old.unlink()
    return image


def sandbox_image() -> Image:
    """What holds each pod's namespaces open."""

    def image_in(folder: Path) -> Image:
        return Image("localhost/sandbox:1", folder / "sandbox.tar")

    def build(folder: Path) -> None:
        shutil.copy(debian_program("busybox"), folder)
        (folder / "Dockerfile").write_text(SANDBOX_DOCKERFILE)
        _build(image_in(folder).reference, folder, [])
        _export(image_in(folder))

    return image_in(cached_folder("images/sandbox", build))


def base_image() -> str:
    """Debian with Python in buildah's store, since no registry may be within reach."""
    tag = hashlib.sha256(repr([BASE_RECIPE, BASE_DOCKERFILE]).encode()).hexdigest()[:12]
    reference = f"localhost/python-base:{tag}"

    def build(folder: Path) -> None:
        print("Making the base image (once, a minute or two)", file=sys.stderr)
        host_settings = run(["apt-config", "dump", "--no-empty", "Acquire"]).splitlines()
        network = [line for line in host_settings if "Proxy" in line or "::Check-" in line]
        (folder / "apt.conf").write_text("\n".join(network) + "\n")
        keyring = debian_root() / "usr/share/keyrings/debian-archive-keyring.gpg"
        flags = [f"--keyring={keyring}", f"--aptopt={folder / 'apt.conf'}"]
        command: Command = [debian_program("mmdebstrap"), *flags, *BASE_RECIPE, folder / "root.tar"]
        run_unshared(command, {"TMPDIR": str(folder)})  # the next try clears what a killed one left
        (folder / "apt.conf").unlink()
        (folder / "Dockerfile").write_text(BASE_DOCKERFILE)
        _build(reference, folder, [])
        (folder / "root.tar").unlink()

    cached_folder(f"images/base-{tag}", build)
    return reference


def _build(reference: str, context: Path, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        flags = [*flags, *run_step_flags(Path(scratch)), "--pull=never", f"--tag={reference}"]
        buildah("build", *flags, context)


def _export(image: Image) -> None:
    image.archive.parent.mkdir(parents=True, exist_ok=True)
    draft = image.archive.with_suffix(".new")
    draft.unlink(missing_ok=True)
    buildah("push", image.reference, f"docker-archive:{draft}:{image.reference}")
    draft.rename(image.archive)
