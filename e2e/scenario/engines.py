"""Engines that run without a GPU, each with a load that overfills one replica of it."""

from dataclasses import dataclass

import yaml

from scenario.install import REPOSITORY
from scenario.llm import merged
from scenario.load import Workload
from testbed.client import Manifest
from testbed.cluster import Cluster


@dataclass(frozen=True)
class Engine:
    description: str
    manifest: Manifest
    """An LLMDeployment that runs it."""
    overload: Workload


def example(name: str) -> Manifest:
    return dict(yaml.safe_load((REPOSITORY / "examples" / f"{name}.yaml").read_text()))


def simulated_engine(cluster: Cluster) -> Engine:
    image = cluster.provide_image("simulated-engine", REPOSITORY / "images/simulated-engine")
    manifest = merged(example("simulated"), {"spec": {"engine": {"image": image}}})
    overload = Workload(users=20, prompt_words=1200, output_tokens=200)
    return Engine("a simulated engine, whose speed and answers are invented", manifest, overload)
