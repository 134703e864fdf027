"""What a release left in a cluster. `record.py` writes it, and no later change may."""

import json
from pathlib import Path

DECLARED = Path(__file__).parent / "declared"
RELEASES = Path(__file__).parent / "releases"
STORED = sorted(RELEASES.glob("*/*.json"))


def read(path):
    """The LLMDeployment, its engine Deployment, and its gateway Deployment if it has one."""
    llm, engine, *gateway = json.loads(path.read_text())["items"]
    return llm, engine, gateway[0] if gateway else None


def label(path):
    return f"{path.parent.name}-{path.stem}"


def leaves(value, path=""):
    """Each scalar with its place, so that one document can be tested as part of another."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return set().union(*(leaves(child, f"{path}/{key}") for key, child in entries))
