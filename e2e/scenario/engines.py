"""Engines that run without a GPU, each with a load that overfills one replica of it."""

import os
from dataclasses import dataclass

import yaml

import real_vllm
from real_vllm.install import CPU_ENVIRONMENT, check_supported
from scenario.install import REPOSITORY
from scenario.llm import merged
from scenario.load import Workload
from testbed.client import Manifest
from testbed.cluster import Cluster, TestbedError, cluster_kind
from ullage.api.refusal import Refusal
from ullage.api.spec import EngineSpec
from ullage.vllm.versions import choose_engine


@dataclass(frozen=True)
class Engine:
    description: str
    manifest: Manifest
    """An LLMDeployment that runs it."""
    overload: Workload
    long_answer_tokens: int
    """An answer of this length takes little of the cache, and half a minute on a slow host."""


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


def ready_image() -> tuple[str, str] | None:
    """The image that ULLAGE_VLLM_IMAGE names and its version, if pods can run it."""
    if not (image := os.environ.get("ULLAGE_VLLM_IMAGE")):
        return None
    try:
        version = os.environ.get("ULLAGE_VLLM_VERSION") or str(
            choose_engine(EngineSpec(image=image)).version
        )
    except (Refusal, ValueError):
        raise TestbedError(
            f"The tag of ULLAGE_VLLM_IMAGE={image} names no known vLLM. Set ULLAGE_VLLM_VERSION."
        ) from None
    check_supported(version)
    if cluster_kind(use_kubeconfig=False) == "local":
        raise TestbedError(
            "The local node has no network, so it cannot get ULLAGE_VLLM_IMAGE. "
            "Unset it, or set ULLAGE_CLUSTER=kind."
        )
    return image, version


def prepare_vllm_cpu() -> None:
    """Check the settings and install what the pods need, before any cluster runs."""
    if not ready_image():
        if os.environ.get("ULLAGE_VLLM_EXECUTABLE"):
            raise TestbedError(
                "Pods cannot run ULLAGE_VLLM_EXECUTABLE. Unset it, or on kind name an image in "
                "ULLAGE_VLLM_IMAGE."
            )
        real_vllm.ensure_vllm()
    real_vllm.ensure_model()


def vllm_cpu_engine(cluster: Cluster, namespace: str) -> Engine:
    """Pods run a ready image for CPU, or else mount a local installation."""
    prepare_vllm_cpu()
    cluster.shared_folder(namespace, "smollm2", real_vllm.ensure_model())
    changes: Manifest
    if ready := ready_image():
        image, version = ready
        env = [{"name": name, "value": value} for name, value in CPU_ENVIRONMENT.items()]
        changes = {
            "engine": {"image": cluster.ready_image(image), "version": version, "env": env},
            "podTemplate": {"volumes": None, "volumeMounts": None},
        }
    else:
        installation = real_vllm.ensure_vllm()
        assert installation.root, "a ready executable was refused above"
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
