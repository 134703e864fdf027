"""An object of each kind that the operator makes, ready to be sent to a namespace."""

from controller.world import World
from samples import resource_with

WITH_POLICY = {"networkPolicy": {"enabled": True}}


def manifests_for(resource, **observed):
    """What a first reconcile applies."""
    world = World().reconcile(resource=resource, **observed)
    return [*world.decision.changes.others, *world.decision.changes.workloads]


def one_of_each_kind(namespace, name="chat"):
    """They have no owner, or the garbage collector would take them."""
    model = {"configMapRef": {"name": "config"}}
    served = manifests_for(resource_with(name, model=model, gateway=WITH_POLICY))
    unread = manifests_for(resource_with(name))
    found = {each["kind"]: each for each in served + unread}
    for manifest in found.values():
        del manifest["metadata"]["ownerReferences"]
        manifest["metadata"]["namespace"] = namespace
    found["Deployment"]["spec"]["replicas"] = 0
    found["Job"]["spec"]["suspend"] = True
    return found
