"""Engines that run without a GPU, each with a load that overfills one replica of it."""

import os
from dataclasses import dataclass

import yaml

import real_vllm
from scenario.install import REPOSITORY
from scenario.llm import merged
from scenario.load import Workload
from testbed.client import Manifest
from testbed.cluster import Cluster, TestbedError


@dataclass(frozen=True)
class Engine:
    description: str
    manifest: Manifest
    """An LLMDeployment that runs it."""
    overload: Workload
    long_answer_tokens: int
    """An answer of this length takes half a minute or more, and little of the cache."""


def example(name: str) -> Manifest:
    return dict(yaml.safe_load((REPOSITORY / "examples" / f"{name}.yaml").read_text()))


def simulated_engine(cluster: Cluster, namespace: str) -> Engine:
    image = cluster.provide_image("simulated-engine", REPOSITORY / "images/simulated-engine")
    return Engine(
        "a simulated engine, whose speed and answers are invented",
        merged(example("simulated"), {"spec": {"engine": {"image": image}}}),
        Workload(users=20, prompt_words=1200, output_tokens=200),
        long_answer_tokens=1500,
    )


def vllm_cpu_engine(cluster: Cluster, namespace: str) -> Engine:
    """ULLAGE_VLLM_IMAGE names a ready image for CPU. Without it pods mount a local installation."""
    cluster.shared_folder(namespace, "smollm2", real_vllm.ensure_model())
    changes: Manifest
    if image := os.environ.get("ULLAGE_VLLM_IMAGE"):
        changes = {
            "engine": {"image": image, "version": os.environ.get("ULLAGE_VLLM_VERSION")},
            "podTemplate": {"volumes": None, "volumeMounts": None},
        }
    else:
        installation = real_vllm.ensure_vllm()
        if installation.root is None:
            raise TestbedError(
                "Pods cannot run ULLAGE_VLLM_EXECUTABLE. Name an image in ULLAGE_VLLM_IMAGE."
            )
        cluster.shared_folder(namespace, "vllm", installation.root)
        image = cluster.provide_image("vllm-cpu", REPOSITORY / "images/vllm-cpu")
        changes = {"engine": {"image": image, "version": installation.version}}
    return Engine(
        f"real vLLM on CPU with {real_vllm.MODEL_ID}; a replica takes a minute or two to start",
        merged(example("vllm-cpu"), {"spec": changes}),
        Workload(users=20, prompt_words=60, output_tokens=40),
        long_answer_tokens=450,
    )


ENGINES = {"simulated": simulated_engine, "vllm-cpu": vllm_cpu_engine}
