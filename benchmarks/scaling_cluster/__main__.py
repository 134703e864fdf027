"""Exits 1 when a reaction is late or a request fails, and 2 when nothing can be measured."""

import argparse
import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from scaling_cluster import fidelity, reaction, workloads
from scenario.engines import simulated_engine
from scenario.hub import HUB_URL, start_hub_stand_in
from scenario.install import REPOSITORY, installed_chart, restricted_namespace
from scenario.llm import Llm
from scenario.load import wait_for_service
from testbed.client import Manifest
from testbed.cluster import Cluster, TestbedError, open_cluster
from ullage.manifests.names import gateway_name


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="scaling_cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(11), default=4, help="of reactions")
    parser.add_argument("--seed", type=int, default=0, help="of the trace")
    given = parser.parse_args(arguments)
    try:
        with (
            open_cluster(use_kubeconfig=False) as cluster,
            _installation(cluster) as namespace,
        ):
            return 0 if _measure(cluster, namespace, given.rounds, given.seed) else 1
    except TestbedError as error:
        print(error, file=sys.stderr)
        return 2


@contextmanager
def _installation(cluster: Cluster) -> Iterator[str]:
    image = cluster.provide_image("ullage", REPOSITORY)
    with (
        restricted_namespace(cluster, "scaling") as namespace,
        installed_chart(cluster, namespace, image, {"hub.endpoint": HUB_URL}),
        cluster.fake_gpu_node(count=workloads.GPUS),
    ):
        start_hub_stand_in(cluster, namespace, image)
        try:
            yield namespace
        except TestbedError:
            print(cluster.diagnostics(namespace), file=sys.stderr)
            raise


def _measure(cluster: Cluster, namespace: str, rounds: int, seed: int) -> bool:
    base = simulated_engine(cluster, namespace).manifest

    @contextmanager
    def serving(manifest: Manifest, ready_reason: str) -> Iterator[tuple[Llm, str]]:
        llm = Llm.create(cluster, namespace, manifest)
        llm.wait_for("Ready", ready_reason, 180)
        llm.kubectl("rollout", "status", f"deployment/{gateway_name(llm.name)}", "--timeout=2m")
        with cluster.service_url(namespace, llm.name) as url:
            wait_for_service(url)
            yield llm, url
        llm.kubectl("delete", "llm", llm.name)

    is_fast = True
    if rounds:
        print(f"Waking and overloading a model, {rounds} times", flush=True)
        manifest = workloads.deployment(base, "reaction", 1, **reaction.AUTOSCALING)
        with serving(manifest, "Asleep") as (llm, url):
            reactions = asyncio.run(reaction.measure_reactions(llm, url, rounds))
        is_fast = reaction.print_reactions(reactions)

    print("\nReplaying a trace that rises and falls", flush=True)
    requests = workloads.arrivals(workloads.RISE_AND_FALL, seed)
    manifest = workloads.deployment(base, "trace", fidelity.LOADING_SECONDS, **fidelity.AUTOSCALING)
    with serving(manifest, "Serving") as (llm, url):
        run = asyncio.run(fidelity.run_on_cluster(llm, url, requests))
        return fidelity.compare(llm, requests, run) and is_fast


if __name__ == "__main__":
    sys.exit(main())
