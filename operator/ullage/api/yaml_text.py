"""Objects as YAML that people read."""

import yaml

from ullage.api.base import Json


class _WithoutAnchors(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml(*documents: Json) -> str:
    """A part that several places share is written out in each."""
    return yaml.dump_all(documents, Dumper=_WithoutAnchors, sort_keys=False, width=100)
