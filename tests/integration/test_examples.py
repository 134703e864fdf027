"""The examples, applied: the operator plans each as the manual says, and creates its pods."""

from manual_examples.planned import NAMES, facts_of, manifest, nodes, plan
from scenario.llm import Llm, merged
from testbed.waiting import wait_until
from ullage.api.resource import parse_resource


def test_the_operator_plans_every_example_and_creates_its_pods(space):
    """All at once, which is quicker. So each is named for its file, since several are `chat`."""
    own_nodes = {"test": space.name}
    documents = {
        name: merged(
            manifest(name, podTemplate={"nodeSelector": own_nodes}),
            {"metadata": {"name": f"example-{name}", "namespace": space.name}},
        )
        for name in NAMES
    }
    specs = {name: parse_resource(document).spec for name, document in documents.items()}
    llms = {name: Llm(space.plane, space.name, f"example-{name}") for name in NAMES}
    for claim in {claim for spec in specs.values() for claim in claims_of(spec)}:
        space.add_claim(claim, "ReadWriteMany")
    space.plane.apply(*nodes(space.name, own_nodes), *documents.values())

    for name, llm in llms.items():
        source = "claim" if specs[name].model.pvc else "hub"
        space.finish_facts_job(llm, {"facts": facts_of(name).to_json() | {"source": source}})
    for name, llm in llms.items():
        expected = plan(name)
        stored = wait_until(f"{name} to be read", lambda llm=llm: once_read(llm))
        assert parse_resource(stored).spec == specs[name], name
        for part in ("fits", "gpu", "budget", "seats", "maxNumSeqs"):
            assert stored["status"]["plan"][part] == expected.to_json()[part], name
        if not expected.fits:
            assert llm.children("deployments") == [], name
            continue
        (pod,) = space.new_pods(llm)
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        assert limits[expected.gpu.resource_name] == str(expected.gpu.count), name
        space.new_pods(llm, specs[name].gateway.replicas, component="gateway")


def claims_of(spec):
    volumes = (volume.persistent_volume_claim for volume in spec.pod_template.volumes or [])
    return [claim.claim_name for claim in (spec.model.cache, spec.model.pvc, *volumes) if claim]


def once_read(llm):
    stored = llm.get()
    return stored["status"]["model"]["source"] in ("hub", "claim") and stored
