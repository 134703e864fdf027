"""buildah with a store in the cache and none of the host's container settings."""

import ast
import configparser
import json
import os
import resource
import ssl
import sys
from collections.abc import Mapping
from pathlib import Path

from testbed.cache import cache_dir, cached_folder
from testbed.node.isolation import module_command, module_environment
from testbed.processes import Command, dying_with_parent, run
from testbed.tools import conda_prefix, tool

CA_IN_BUILD = "/etc/pip-ca.crt"
PIP_NETWORK_SETTINGS = {"index-url", "proxy", "trusted-host", "timeout", "default-timeout"}


def builder_dir() -> Path:
    return cache_dir() / "images"


def run_unshared(command: Command, env: Mapping[str, str]) -> str:
    """Run a builder so that none of its mounts, processes or state outlasts it."""
    unshare = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    isolated = [*unshare, *module_command("testbed.node.isolation"), *command]
    return run(dying_with_parent(isolated), env={**os.environ, **module_environment(), **env})


def buildah(*args: str | Path) -> str:
    config = cached_folder("images/settings", _write_settings)
    # The kernel cannot stack an overlay on an overlay, which is what a container's disk is.
    on_overlay = run(["stat", "--file-system", "--format=%T", config]).strip() == "overlayfs"
    store = [
        f"--root={builder_dir() / 'store'}",
        f"--runroot={builder_dir() / 'store-run'}",
        f"--storage-driver={'vfs' if on_overlay else 'overlay'}",
    ]
    policy = f"--signature-policy={config / 'policy.json'}"
    command: Command = [tool("buildah"), *store, args[0], policy, *args[1:]]
    env = {
        "CONTAINERS_CONF": str(config / "containers.conf"),
        "CONTAINERS_REGISTRIES_CONF": os.devnull,
    }
    return run_unshared(command, env)


def run_step_flags(scratch: Path) -> list[str]:
    """Lets RUN steps reach packages as the host's pip does, through mounts that no layer keeps."""
    settings = pip_network_settings(run([sys.executable, "-m", "pip", "config", "list"]))
    flags = ["--isolation=chroot", "--network=host"]
    if authorities := settings.pop("cert", None) or ssl.get_default_verify_paths().cafile:
        settings["cert"] = CA_IN_BUILD
        flags.append(f"--volume={Path(authorities).resolve()}:{CA_IN_BUILD}:ro")
    config = configparser.RawConfigParser()
    config["global"] = {**settings, "disable-pip-version-check": "true"}
    with (scratch / "pip.conf").open("w") as file:
        config.write(file)
    flags.append(f"--volume={scratch / 'pip.conf'}:/etc/pip.conf:ro")
    # buildah would otherwise raise these, which root in a container may not.
    for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
        hard = resource.getrlimit(limit)[1]
        flags.append(f"--ulimit={name}={hard}:{hard}")
    return flags


def pip_network_settings(listing: str) -> dict[str, str]:
    """From `pip config list`, what leads to the index. The host's own folders stay behind."""
    entries = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        name: ast.literal_eval(entries[f"{section}.{name}"])
        for section in ("global", "install", ":env:")  # the later wins
        for name in sorted({*PIP_NETWORK_SETTINGS, "cert"})
        if f"{section}.{name}" in entries
    }


def _write_settings(folder: Path) -> None:
    # Nothing is pulled, so there are no signatures to check.
    policy = {"default": [{"type": "insecureAcceptAnything"}]}
    (folder / "policy.json").write_text(json.dumps(policy))
    netavark = next(conda_prefix("netavark=1.17.2").rglob("netavark"))
    (folder / "containers.conf").write_text(
        f'[engine]\nhelper_binaries_dir = ["{netavark.parent}"]\n'
        f'[network]\nnetwork_backend = "netavark"\nnetwork_config_dir = "{folder}/networks"\n'
    )
