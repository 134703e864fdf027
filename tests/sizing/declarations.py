"""Short ways to write specs, nodes and plans, for the planner's and the command line's tests."""

import os
from pathlib import Path

import pytest

from ullage.api.spec import LLMDeploymentSpec
from ullage.gpus.pools import pool_for_product
from ullage.models.catalog import catalog_facts
from ullage.sizing.planner import plan_deployment
from ullage.vllm.versions import choose_engine

LLAMA_8B = "meta-llama/Llama-3.1-8B-Instruct"
LLAMA_13B = "meta-llama/Llama-2-13b-hf"
LLAMA_70B = "meta-llama/Llama-3.3-70B-Instruct"
QWEN_SMALL = "Qwen/Qwen3-0.6B"
ALONE = {"gateway.enabled": False}


def declare(fields=None):
    """A spec from dotted paths, such as {"gpu.count": 2}. None leaves a field out."""
    spec = {}
    for path, value in {"model.id": LLAMA_8B, "context.maxTokens": 4096, **(fields or {})}.items():
        if value is None:
            continue
        *parents, key = path.split(".")
        mapping = spec
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        mapping[key] = value
    return LLMDeploymentSpec.model_validate(spec)


def place(gpus, fields=None, facts=None):
    """`gpus` is a card's name or a list of pools."""
    spec = declare(fields)
    pools = [pool_for_product(gpus, spec.gpu)] if isinstance(gpus, str) else gpus
    facts = facts or catalog_facts(spec.model.id)
    return plan_deployment(spec, facts, pools, choose_engine(spec.engine).version)


def plan(gpus, fields=None, facts=None):
    return place(gpus, fields, facts).plan


def node(product="NVIDIA-L4", memory=23034, count=1, *, name="gpu-a", labels=None, **more):
    described = {"product": product, "memory": memory, "count": count}
    described = {f"nvidia.com/gpu.{k}": str(v) for k, v in described.items() if product and v}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": described | (labels or {})},
        "spec": {"taints": more.get("taints", [])},
        "status": {"allocatable": more.get("offers", {"nvidia.com/gpu": str(count)})},
    }


def public_data(name):
    default = Path(__file__).parents[3] / "shared" / "data"
    path = Path(os.environ.get("ULLAGE_DATA", default)) / name
    if not path.exists():
        pytest.skip(f"no public data at {path}; set ULLAGE_DATA")
    return path
