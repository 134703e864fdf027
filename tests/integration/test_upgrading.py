"""Upgrading and uninstalling, with the real Helm and what earlier releases stored."""

import json
import shutil
from functools import partial

import yaml

from compatibility.stored import STORED, leaves, read
from integration.harness import CHART
from scenario.llm import Llm
from testbed.control_plane import control_plane
from testbed.waiting import wait_until

CRD = "llmdeployments.ullage.dev"


def restored(live, namespace):
    """As a backup tool brings it back: with no identity, owner or status."""
    kept = {k: v for k, v in live["metadata"].items() if k in ("name", "labels", "annotations")}
    document = {key: live[key] for key in ("apiVersion", "kind", "spec")}
    return document | {"metadata": kept | {"namespace": namespace}}


def create(space, *documents):
    stdin = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
    space.kubectl("create", "--validate=strict", "--filename=-", stdin=stdin)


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
            create(space, restored(llm, space.name), restored(engine, space.name))
            patch = ("--subresource=status", "--type=merge", "-ojson", "-p")
            answer = space.kubectl(
                "patch", "llm", name, *patch, json.dumps({"status": llm["status"]})
            )
            stored = json.loads(answer)
            assert leaves(stored["status"]) == leaves(llm["status"])
            # A new default would show in every spec, which the older operator would then refuse.
            assert stored["spec"] == llm["spec"]
            if name == "minimal":
                space.kubectl("patch", "llm", name, *patch, '{"status": null}')
            before[name] = engine["spec"]["template"]

        operator_process.start()
        for name, template in before.items():
            llm = Llm(space.plane, space.name, name)
            adopted = wait_until("the adoption", partial(owned_deployment, llm))
            assert adopted["spec"]["template"] == template
        space.kubectl("delete", "llm,deployments", "--all")


def owned_deployment(llm):
    deployment = llm.deployment()
    return deployment if "ownerReferences" in deployment["metadata"] else None


def test_helm_leaves_the_crd_to_kubectl_and_uninstalling_leaves_the_models(tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    (path,) = (older / "crds").iterdir()
    crd = yaml.safe_load(path.read_text())
    del status_fields(crd)["url"]
    path.write_text(yaml.safe_dump(crd))
    llm, engine, _ = read(STORED[0])

    with control_plane(tmp_path) as plane:
        plane.helm("install", "ullage", older, "-n", "ullage", "--create-namespace")
        plane.apply(restored(llm, "default"), restored(engine, "default"))
        plane.helm("upgrade", "ullage", CHART, "-n", "ullage", "--reset-then-reuse-values")
        assert "url" not in status_fields(plane.get("crd", CRD))
        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
        assert "url" in status_fields(plane.get("crd", CRD))

        plane.helm("uninstall", "ullage", "-n", "ullage")
        left = plane.get("crd,llm,deployments", "--all-namespaces")["items"]
        assert [each["kind"] for each in left] == [crd["kind"], "LLMDeployment", "Deployment"]
        assert "ullage" not in plane.kubectl("get", "clusterroles,clusterrolebindings")
        plane.helm("install", "ullage", CHART, "-n", "ullage", "--skip-crds")


def status_fields(crd):
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema["properties"]["status"]["properties"]
