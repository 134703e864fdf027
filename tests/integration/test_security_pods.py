"""Pod Security, as the API server's own admission plug-in judges it."""

import pytest
import yaml

from compatibility.stored import DECLARED
from integration.children import manifests_for
from integration.harness import chart_objects
from samples import spec_with
from scenario.llm import llm_manifest
from testbed.errors import TestbedError
from ullage.api.refusal import Refusal
from ullage.api.resource import parse_resource

APPARMOR = "container.apparmor.security.beta.kubernetes.io"


def admit(space, templates):
    for template in templates:
        metadata = template["metadata"] | {"name": "pod", "namespace": space.name}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        space.plane.create(pod, dry_run=True)


def charts_pod(kind, *values):
    return next(each["spec"]["template"] for each in chart_objects(*values) if each["kind"] == kind)


def test_engines_gateways_and_facts_jobs_are_restricted_whatever_is_declared(bare_space):
    templates = []
    bare_space.plane.apply(*yaml.safe_load_all((DECLARED / "cluster.yaml").read_text()))
    for name in ("minimal", "full", "claim"):
        document = yaml.safe_load((DECLARED / f"{name}.yaml").read_text())
        # The first is read by a Job, and the second gets its pods at once.
        for reference in (None, {"name": "config"}):
            document["spec"]["model"]["configMapRef"] = reference
            resource = parse_resource(document)
            claim = {"spec": {"accessModes": ["ReadWriteMany"]}}
            manifests = manifests_for(resource, claims={"models": claim})
            specs = (manifest.get("spec", {}) for manifest in manifests)
            templates += [spec["template"] for spec in specs if "template" in spec]
    components = [each["spec"]["containers"][0]["name"] for each in templates]
    assert sorted(components) == ["engine"] * 3 + ["facts"] * 3 + ["gateway"] * 2
    admit(bare_space, templates)


def test_the_operator_is_restricted_and_the_agent_would_be_but_for_its_host_pid(bare_space):
    operator = charts_pod("Deployment")
    agent = charts_pod("DaemonSet", "--set=agent.enabled=true")
    with pytest.raises(TestbedError, match=r"violates PodSecurity .*hostPID"):
        admit(bare_space, [agent])
    del agent["spec"]["hostPID"]
    admit(bare_space, [operator, agent])


@pytest.mark.parametrize(
    "changes",
    [
        {"podTemplate": {"annotations": {f"{APPARMOR}/engine": "unconfined"}}},
        {"gateway": {"annotations": {f"{APPARMOR}/gateway": "unconfined"}}},
        {
            "podTemplate": {
                "annotations": {"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}
            }
        },
    ],
)
def test_an_annotation_that_would_unconfine_a_pod_is_refused(plane, changes):
    manifest = llm_manifest("chat", spec_with(**changes))
    with pytest.raises(TestbedError, match="AppArmor or seccomp"):
        plane.create(manifest, dry_run=True)
    with pytest.raises(Refusal, match="AppArmor or seccomp"):
        parse_resource(manifest)
