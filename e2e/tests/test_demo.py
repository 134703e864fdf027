from dataclasses import replace

from demo.narrator import Narrator
from demo.story import refuse_ten_users, serve_and_scale
from scenario.llm import merged


def test_a_model_is_sized_served_and_scaled_and_one_too_large_is_refused(
    cluster, namespace, engine
):
    manifest = merged(engine.manifest, {"spec": {"model": {"id": "standin/sharded-8b"}}})
    llm = serve_and_scale(cluster, namespace, replace(engine, manifest=manifest), Narrator())
    assert {"ScaledUp", "ScaledDown"} <= {event["reason"] for event in llm.events()}
    pods = llm.pod_names()
    refuse_ten_users(cluster, namespace, Narrator())
    assert llm.pod_names() == pods
