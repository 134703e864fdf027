"""One GPU resource of one node."""

from collections.abc import Iterable
from dataclasses import dataclass

from ullage.api.pool import LabelRule
from ullage.gpus.devices import Device
from ullage.gpus.labels import Labels

Term = tuple[LabelRule, ...]
"""A node selector term: rules that must all hold."""


@dataclass(frozen=True)
class Offer:
    """What a node offers under one resource name. What its labels do not say is None."""

    resource_name: str
    count: int
    device: Device | None = None
    pods_per_device: int | None = 1
    compute_capability: str | None = None
    selector: Term = ()
    """The labels that all this was read from, as a term that selects such nodes."""
    problem: str | None = None
    """Why it cannot be planned for."""
    measured: bool = False
    """Whether the node's agent reported the device, and no label does."""

    @property
    def product(self) -> str | None:
        """The same whichever labels identified the device."""
        if self.device is None:
            return None
        is_marked = self.pods_per_device != 1 and self.resource_name.endswith("/gpu")
        return self.device.product + ("-SHARED" if is_marked else "")


def one_of(key: str, values: Iterable[str]) -> LabelRule:
    return LabelRule(key=key, operator="In", values=tuple(sorted(set(values))))


def absent(*keys: str) -> Term:
    return tuple(LabelRule(key=key, operator="DoesNotExist") for key in keys)


def as_labelled(labels: Labels, *keys: str) -> Term:
    return tuple(one_of(key, [labels[key]]) for key in keys if key in labels)
