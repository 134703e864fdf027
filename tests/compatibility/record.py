"""Records this release's fixtures on a real API server. Run it when the version is raised:

    PYTHONPATH=tests:e2e .venv/bin/python -m compatibility.record

The operator writes the plan, the pins and the Deployments. The parts of status that need traffic
or a crash are filled in from the schema, with values that mean nothing.
"""

import json
import tempfile
from importlib.metadata import version
from pathlib import Path

import yaml

from compatibility.public_names import crd_schema, public_names
from compatibility.stored import DECLARED, RELEASES
from integration.harness import CHART, OperatorProcess, Space
from scenario.llm import Llm
from testbed.control_plane import control_plane
from testbed.waiting import wait_until
from ullage.models.catalog import catalog_facts

_TIME = "2026-01-01T00:00:00Z"
_FILLED = ("measured", "scaling", "context", "lastFailure", "recentCrashes")
_REMEDY = {
    "time": _TIME,
    "phase": "runtime",
    "lever": "expandableSegments",
    "value": "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    "message": "Turned on expandable segments.",
}


def record(workdir):
    folder = RELEASES / version("ullage")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "names.txt").write_text("\n".join(public_names()) + "\n")
    with control_plane(workdir, ["job", "garbagecollector"]) as plane:
        plane.helm("install", "ullage", CHART, "-n", "ullage", "--create-namespace")
        plane.kubectl("apply", "--filename", DECLARED / "cluster.yaml")
        space = Space(plane, "team")
        space.add_node()
        space.add_claim("models", "ReadWriteMany")
        kubeconfig = plane.kubeconfig_for("ullage", "ullage")
        operator = OperatorProcess(kubeconfig, workdir, "--own-namespace=ullage")
        try:
            operator.start()
            llms = {name: _deploy(space, name) for name in ("minimal", "full", "claim")}
            operator.stop()
            _remedy(llms["full"], operator)
        finally:
            operator.stop()
        _fill_status(llms["full"])
        for name, llm in llms.items():
            items = [llm.get(), llm.deployment(), *llm.children("deployments", "gateway")]
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1)
            (folder / f"{name}.json").write_text(text + "\n")


def _deploy(space, name):
    manifest = yaml.safe_load((DECLARED / f"{name}.yaml").read_text())
    llm = Llm.create(space.plane, space.name, manifest)
    if model_id := manifest["spec"]["model"].get("id"):
        read = {"source": "hub", "revision": "c0ffee" * 6 + "c0de", "gated": False}
        space.finish_facts_job(llm, {"facts": catalog_facts(model_id).to_json() | read})
    llm.wait_for("Reconciled", "InSync")
    return llm


def _remedy(llm, operator):
    _patch_status(llm, {"pinned": {"remedies": [_REMEDY]}})
    operator.start()
    wait_until("the remedy", lambda: "expandable" in json.dumps(llm.deployment()["spec"]))


def _fill_status(llm):
    fields, status = crd_schema()["properties"]["status"]["properties"], llm.status()
    filled = {name: _filled(fields[name], status.get(name)) for name in _FILLED}
    shape = _filled(fields["model"]["properties"]["shape"], status["model"]["shape"])
    levers = _filled(fields["plan"]["properties"]["levers"], status["plan"].get("levers"))
    _patch_status(llm, filled | {"model": {"shape": shape}, "plan": {"levers": levers}})


def _filled(schema, value):
    if "properties" in schema:
        parts = schema["properties"].items()
        return {name: _filled(part, (value or {}).get(name)) for name, part in parts}
    if "items" in schema:
        return [_filled(schema["items"], item) for item in value or [None]]
    if value is not None:
        return value
    text = _TIME if schema.get("format") == "date-time" else schema.get("enum", ["text"])[0]
    return {"string": text, "integer": 2, "number": 0.5, "boolean": True}[schema["type"]]


def _patch_status(llm, status):
    patch = json.dumps({"status": status})
    llm.kubectl("patch", "llm", llm.name, "--subresource=status", "--type=merge", "-p", patch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
