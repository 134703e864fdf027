"""Affinity and tolerations that put a pod on its GPU pool."""

from collections.abc import Sequence

from ullage.api.base import Json
from ullage.api.pod_template import PodTemplate
from ullage.api.pool import GpuPool, LabelRule

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Clouds taint GPU nodes with this key whatever the resource is called.
_USUAL_GPU_TAINT = "nvidia.com/gpu"


def node_affinity(declared: PodTemplate, pools: Sequence[GpuPool]) -> Json:
    """Any of the pools and any of the user's terms: terms are ORed, so they are multiplied out."""
    affinity: Json = declared.to_json().get("affinity", {}).get("nodeAffinity", {})
    user_terms = affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", [{}])
    if not pools or not all(pool.selector_terms for pool in pools):
        return {"nodeAffinity": affinity} if affinity else {}
    terms = [
        term | {"matchExpressions": term.get("matchExpressions", []) + _expressions(rules)}
        for pool in pools
        for rules in pool.selector_terms
        for term in user_terms
    ]
    return {"nodeAffinity": affinity | {_REQUIRED: {"nodeSelectorTerms": terms}}}


def tolerations(declared: PodTemplate, pools: Sequence[GpuPool]) -> list[Json]:
    keys = {key for pool in pools for key in (pool.resource_name, _USUAL_GPU_TAINT)}
    own = [{"key": key, "operator": "Exists"} for key in sorted(keys)]
    return own + [toleration.to_json() for toleration in declared.tolerations or []]


def _expressions(rules: Sequence[LabelRule]) -> list[Json]:
    return [rule.to_json() for rule in rules]
