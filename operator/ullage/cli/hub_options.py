"""The hub settings that `operator` and `render` both take."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ullage.api.refusal import bad_usage
from ullage.api.units import MIB
from ullage.inputs.files import read_text
from ullage.manifests.hub_access import HubSettings

Endpoint = Annotated[str, Option(metavar="URL", help="A mirror of the model hub.")]
Proxy = Annotated[str, Option(metavar="URL", help="The proxy through which pods reach the hub.")]
NoProxy = Annotated[str, Option(metavar="HOSTS", help="Hosts that pods reach without the proxy.")]
CaFile = Annotated[
    Path | None, Option(metavar="FILE", help="PEM certificates that pods trust for the hub.")
]


def hub_settings(endpoint: str, proxy: str, no_proxy: str, ca_file: Path | None) -> HubSettings:
    pem = read_text(str(ca_file), MIB) if ca_file else ""
    if ca_file and "-----BEGIN CERTIFICATE-----" not in pem:
        raise bad_usage(f"{ca_file} holds no certificate in the PEM format.")
    return HubSettings(endpoint, proxy, no_proxy, pem)
