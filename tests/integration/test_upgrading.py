"""Upgrading the operator and its CRD over what earlier releases stored."""

from functools import partial

from compatibility.stored import STORED, leaves, read
from scenario.llm import Llm
from testbed.waiting import wait_until


def restored(live, namespace):
    """As a backup tool brings it back: with no identity, owner or status."""
    kept = {k: v for k, v in live["metadata"].items() if k in ("name", "labels", "annotations")}
    document = {key: live[key] for key in ("apiVersion", "kind", "spec")}
    return document | {"metadata": kept | {"namespace": namespace}}


def test_the_crd_keeps_all_that_was_stored_and_the_operator_restarts_no_engine(
    bare_space, operator_process
):
    space = bare_space
    space.add_claim("models", "ReadWriteMany")
    for release in sorted({path.parent for path in STORED}):
        operator_process.stop()
        before = {}
        for llm, engine, _ in (read(path) for path in STORED if path.parent == release):
            name = llm["metadata"]["name"]
            for live in (llm, engine):
                space.plane.create(restored(live, space.name))
            stored = space.plane.patch("llm", name, {"status": llm["status"]}, space.name, "status")
            assert leaves(stored["status"]) == leaves(llm["status"])
            # A new default would show in every spec, which the older operator would then refuse.
            assert stored["spec"] == llm["spec"]
            if name == "minimal":
                space.plane.patch("llm", name, {"status": None}, space.name, "status")
            before[name] = engine["spec"]["template"]

        operator_process.start()
        for name, template in before.items():
            llm = Llm(space.plane, space.name, name)
            adopted = wait_until("the adoption", partial(owned_deployment, llm))
            assert adopted["spec"]["template"] == template
        space.plane.delete_all("llm,deployments", space.name)


def owned_deployment(llm):
    deployment = llm.deployment()
    return deployment if "ownerReferences" in deployment["metadata"] else None
