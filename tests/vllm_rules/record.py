"""What each release of `vllm serve` takes, as conformance.source_reading found it."""

import json
from pathlib import Path

from ullage.vllm.versions import NEWEST_KNOWN_VERSION, OLDEST_VERSION

_PATH = Path(__file__).with_name("record.json")
_LAST_PATCH = {10: 2, 11: 2, 14: 1, 15: 1, 17: 1, 18: 1, 19: 1, 20: 2, 22: 1, 25: 1, 27: 1}
RELEASES = [
    f"0.{minor}.{patch}"
    for minor in range(OLDEST_VERSION.minor, NEWEST_KNOWN_VERSION.minor + 1)
    for patch in range(_LAST_PATCH.get(minor, 0) + 1)
]
# `engine.version` has three parts, so each is run as the release that it mends.
HOTFIXES = ["0.10.1.1"]


def write_record(accepted_by_version):
    """Each release is stored as its difference from the one before."""
    lines, before = [], set()
    for version, accepted in accepted_by_version.items():
        change = {"added": sorted(accepted - before), "removed": sorted(before - accepted)}
        lines.append(f'"{version}": {json.dumps(change)}')
        before = accepted
    _PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_record():
    accepted_by_version, accepted = {}, set()
    for version, change in json.loads(_PATH.read_text()).items():
        accepted = (accepted - set(change["removed"])) | set(change["added"])
        accepted_by_version[version] = accepted
    return accepted_by_version
