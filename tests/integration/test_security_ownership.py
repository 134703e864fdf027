"""What Ullage did not make, it does not take over, change or delete."""

import copy
import json
import re

import pytest

from integration.children import WITH_POLICY, one_of_each_kind
from samples import spec_with
from scenario.llm import Llm, llm_manifest
from ullage.api.refusal import Refusal
from ullage.kube.applier import Applier
from ullage.kube.kinds import APPLIED_KINDS, JOB, WRITTEN_KINDS
from ullage.kube.kubeconfig import find_cluster
from ullage.manifests.names import belongs_to, name_conflict

KINDS = [kind.name for kind in (*APPLIED_KINDS, JOB)]


def lookalike(manifest, **metadata):
    """Somebody else's, with every label of the child."""
    theirs = copy.deepcopy(manifest)
    theirs["metadata"] |= {"annotations": {}} | metadata
    return theirs


def written(plane, manifests):
    """Each object's identity, and what anybody but Kubernetes wrote to it."""
    names = [f"{each['kind']}/{each['metadata']['name']}" for each in manifests]
    namespace = manifests[0]["metadata"]["namespace"]
    text = plane.kubectl("get", *names, "-n", namespace, "--show-managed-fields", "-o", "json")
    return [
        (
            [live["metadata"].get(key) for key in ("uid", "labels", "ownerReferences")],
            [live.get(key) for key in ("spec", "rules", "subjects")],
            [entry for entry in live["metadata"]["managedFields"] if entry["manager"] == "ullage"],
        )
        for live in json.loads(text)["items"]
    ]


def test_a_child_without_an_owner_is_known_by_a_mark_that_no_copy_has():
    children = one_of_each_kind("team")
    assert sorted(children) == sorted(KINDS)
    for child in children.values():
        assert belongs_to(child, "chat")
        assert not belongs_to(child, "other")
        assert not belongs_to(lookalike(child), "chat")
        assert not belongs_to(child | {"metadata": child["metadata"] | {"name": "copy"}}, "chat")


def test_an_object_with_a_childs_name_and_labels_is_reported_and_left_alone(space):
    space.add_node()
    theirs = {
        kind.name.lower(): lookalike(one_of_each_kind(space.name, kind.name.lower())[kind.name])
        for kind in APPLIED_KINDS
    }
    space.plane.apply(*theirs.values())
    before = written(space.plane, list(theirs.values()))
    spec = spec_with(model={"configMapRef": {"name": "config"}}, gateway=WITH_POLICY)
    space.plane.apply(*(llm_manifest(name, spec, namespace=space.name) for name in theirs))
    for name, each in theirs.items():
        message = Llm(space.plane, space.name, name).wait_for("Ready", "NameConflict")["message"]
        assert message.startswith(f"{each['kind']} {each['metadata']['name']} exists")
    assert written(space.plane, list(theirs.values())) == before


def test_jobs_with_the_facts_jobs_name_or_labels_are_left_alone(space):
    space.add_node()
    llm = space.deploy(model={}, paused=True)
    message = llm.wait_for("ModelResolved", "ReadingModel")["message"]
    (name,) = re.findall(r"chat-facts-\w+", message)
    job = one_of_each_kind(space.name)["Job"]
    theirs = [lookalike(job, name=name, labels={}), lookalike(job, name="evaluation")]
    space.plane.apply(*theirs)
    before = written(space.plane, theirs)
    llm.edit(paused=False)
    assert f"Job {name} exists" in llm.wait_for("Ready", "NameConflict")["message"]
    assert written(space.plane, theirs) == before

    space.kubectl("delete", "job", name)
    llm.edit(replicas=2)
    llm.wait_for("Ready", "ReadingModel")
    jobs = {each["metadata"]["name"] for each in llm.children("jobs", "facts")}
    assert jobs == {name, "evaluation"}


@pytest.mark.parametrize(("first", "second"), [("chat", "chat-engine"), ("chat-engine", "chat")])
def test_of_two_deployments_that_need_one_name_the_first_keeps_it(space, first, second):
    space.add_node()
    earlier = space.deploy(first)
    earlier.wait_for("Ready", "Starting")
    before = earlier.children("services")
    later = space.deploy(second)
    assert "Service chat-engine exists" in later.wait_for("Ready", "NameConflict")["message"]
    assert earlier.children("services") == before
    earlier.wait_for("Reconciled", "InSync")


async def test_an_object_that_takes_the_name_after_the_check_is_not_written(bare_space):
    async with find_cluster(bare_space.plane.kubeconfig, None).connected() as kube:

        def applier():
            return Applier(kube, lambda live: name_conflict(live, "chat"))

        for kind, child in one_of_each_kind(bare_space.name).items():
            place = (WRITTEN_KINDS[kind], bare_space.name, child["metadata"]["name"])
            await applier().apply(child, None)
            own = await kube.get(*place)
            # Its own creation may not have reached the informer yet.
            await applier().apply(child, None)
            await kube.delete(own)
            await kube.create(lookalike(child))
            for last_seen in (None, own):
                with pytest.raises(Refusal, match=f"{kind} .* does not belong"):
                    await applier().apply(child, last_seen)
            assert not belongs_to(await kube.get(*place), "chat")
