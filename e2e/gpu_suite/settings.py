"""What the suite deploys, and where, from the environment."""

from collections.abc import Mapping
from pathlib import Path

import yaml
from pydantic import ValidationError

from scenario.llm import merged
from testbed.client import Manifest
from testbed.errors import TestbedError
from ullage.api.spec import LLMDeploymentSpec

TOKEN_VARIABLE = "ULLAGE_GPU_HF_TOKEN"
TOKEN_SECRET = "hub-token"
PULL_SECRET = "registry"

# Ungated, and small enough for a 16 GB card.
_DEFAULT_MODEL = "Qwen/Qwen3-4B"
_DEFAULT_CONTEXT_TOKENS = 8192
# Planned for full-length requests, max-num-seqs would keep the cache from ever filling.
_TYPICAL_REQUESTS_A_CONTEXT = 4


def kubeconfig(environment: Mapping[str, str]) -> str:
    if not (named := environment.get("KUBECONFIG")):
        raise TestbedError(
            "The GPU suite installs Ullage and takes GPUs, so it runs only where it is sent. "
            "Set KUBECONFIG to a file whose current context is a cluster with NVIDIA GPUs."
        )
    return named


def named_file(environment: Mapping[str, str], name: str) -> Path | None:
    if not (text := environment.get(name)):
        return None
    if not (path := Path(text).expanduser()).is_file():
        raise TestbedError(f"{name} is {text!r}, which is not a file.")
    return path


def declared_spec(environment: Mapping[str, str]) -> Manifest:
    """The spec of one replica, checked before anything is installed."""
    context_tokens = _number(environment, "ULLAGE_GPU_CONTEXT") or _DEFAULT_CONTEXT_TOKENS
    product = environment.get("ULLAGE_GPU_PRODUCT")
    chosen = {
        "model": {
            "id": environment.get("ULLAGE_GPU_MODEL") or _DEFAULT_MODEL,
            "tokenSecretRef": {"name": TOKEN_SECRET} if environment.get(TOKEN_VARIABLE) else None,
        },
        "context": {
            "maxTokens": context_tokens,
            "typicalTokens": context_tokens // _TYPICAL_REQUESTS_A_CONTEXT,
        },
        "gpu": {
            "products": [product] if product else None,
            "count": _number(environment, "ULLAGE_GPU_COUNT"),
        },
        "engine": {"version": environment.get("ULLAGE_GPU_ENGINE_VERSION") or None},
    }
    spec: Manifest = {}
    # A remedy would hide that the plan failed.
    fixed = {"replicas": 1, "autoscaling": None, "remediation": {"enabled": False}}
    for changes in (chosen, _further_fields(environment), fixed):
        spec = merged(spec, changes)
    try:
        LLMDeploymentSpec.model_validate(spec)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise TestbedError(
            f"The ULLAGE_GPU_* variables give no valid spec. {'; '.join(problems)}"
        ) from None
    return spec


def _number(environment: Mapping[str, str], name: str) -> int | None:
    if not (text := environment.get(name)):
        return None
    if not text.isdecimal() or not int(text):
        raise TestbedError(f"{name} is {text!r}. Set it to a whole number above zero.")
    return int(text)


def _further_fields(environment: Mapping[str, str]) -> Manifest:
    try:
        fields = yaml.safe_load(environment.get("ULLAGE_GPU_SPEC") or "{}")
    except yaml.YAMLError:
        fields = None
    if not isinstance(fields, dict):
        raise TestbedError(
            "ULLAGE_GPU_SPEC must hold fields of the spec in YAML or JSON, "
            "such as {podTemplate: {runtimeClassName: nvidia}}."
        )
    return fields
