"""What the cluster's administrator set when installing Ullage."""

from dataclasses import dataclass, field

from ullage.manifests.hub_access import HubSettings


@dataclass(frozen=True)
class Installation:
    image: str
    """Ullage's own image, which the facts Job runs."""
    image_pull_secrets: tuple[str, ...] = ()
    hub: HubSettings = field(default_factory=HubSettings)
