"""Whether the scheduler would let an engine pod onto a node."""

from ullage.api.base import Json
from ullage.api.pod_template import NodeSelectorTerm, PodTemplate, Toleration
from ullage.gpus.keys import GPU_RESOURCE
from ullage.gpus.labels import label_of, name_of, rule_holds

# These come and go with a node's health or its autoscaler, and must not change a plan.
_TRANSIENT_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
)


def scheduling_obstacle(node: Json, resource_name: str, pod: PodTemplate) -> str | None:
    for key, value in sorted((pod.node_selector or {}).items()):
        if label_of(node, key) != value:
            return f"no label {key}={value}, which podTemplate.nodeSelector asks for"
    affinity = pod.affinity.node_affinity if pod.affinity else None
    terms = affinity.required.node_selector_terms if affinity and affinity.required else []
    if terms and not any(_matches(term, node) for term in terms):
        return "outside the required node affinity in podTemplate.affinity"
    tolerations = pod.tolerations or []
    for taint in (node.get("spec") or {}).get("taints") or []:
        if _blocks(taint, resource_name) and not any(_tolerates(t, taint) for t in tolerations):
            value = f"={taint['value']}" if taint.get("value") else ""
            return (
                f"the taint {taint.get('key')}{value}:{taint['effect']} needs an entry in "
                "podTemplate.tolerations"
            )
    return None


def _blocks(taint: Json, resource_name: str) -> bool:
    key = str(taint.get("key"))
    return (
        taint.get("effect") in ("NoSchedule", "NoExecute")
        and key not in (resource_name, GPU_RESOURCE)
        and not key.startswith(_TRANSIENT_TAINTS)
    )


def _tolerates(toleration: Toleration, taint: Json) -> bool:
    if toleration.effect and toleration.effect != taint["effect"]:
        return False
    if toleration.operator == "Exists":
        return not toleration.key or toleration.key == taint.get("key")
    same_value = (toleration.value or "") == (taint.get("value") or "")
    return toleration.key == taint.get("key") and same_value


def _matches(term: NodeSelectorTerm, node: Json) -> bool:
    fields = {"metadata.name": name_of(node)}
    results = [rule_holds(rule, label_of(node, rule.key)) for rule in term.match_expressions or []]
    results += [rule_holds(rule, fields.get(rule.key)) for rule in term.match_fields or []]
    return bool(results) and all(results)
