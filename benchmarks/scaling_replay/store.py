"""The baselines' results, kept between runs. They take nearly all of the benchmark's time."""

import hashlib
import inspect
import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import ullage
from scaling_replay.measure import Case, Point, measure_baseline
from scaling_replay.settings import FIXED, Baseline, Setting
from ullage.scaling.policy import TICK_SECONDS, removal_order

_PACKAGE_SOURCES = ("admission/*.py", "simulation/*.py", "api/gateway.py")
_OWN_SOURCES = ("baselines.py", "measure.py", "settings.py")
# No baseline's replay runs these.
_UNUSED_SOURCES = ("metered.py", "deployment.py", "summary.py")


@cache
def code_digest() -> str:
    package, here = Path(ullage.__file__).parent, Path(__file__).parent
    paths = [path for pattern in _PACKAGE_SOURCES for path in sorted(package.glob(pattern))]
    paths += [here / name for name in _OWN_SOURCES]
    sources = [path.read_bytes() for path in paths if path.name not in _UNUSED_SOURCES]
    return _digest(sources, inspect.getsource(removal_order), TICK_SECONDS)


class Store:
    """A folder for each load, and in it a file for each state of the code."""

    def __init__(self, case: Case, accepts_stale: bool) -> None:
        load = case.load
        inputs = (load.deployment, load.requests, load.initial_replicas)
        name = _digest(inputs, case.seed, case.reading_seconds)
        folder = _cache_root() / "scaling-replay" / name
        folder.mkdir(parents=True, exist_ok=True)
        self._case = case
        self._path = folder / f"{code_digest()}.jsonl"
        others = sorted(set(folder.glob("*.jsonl")) - {self._path}, key=os.path.getmtime)
        self._points = {
            _key(point.policy, point.setting): point
            for path in [*(others if accepts_stale else []), self._path]
            for point in self._read(path)
        }

    @property
    def points(self) -> list[Point]:
        return list(self._points.values())

    def measure(self, baseline: Baseline, setting: Setting) -> Point:
        key = _key(baseline.name, setting)
        if key not in self._points:
            point = self._points[key] = measure_baseline(self._case, baseline, setting)
            start_up_seconds = self._case.start_up_seconds
            row = [start_up_seconds, point.policy, setting, point.gpu_hours, point.attainment]
            with self._path.open("a") as file:
                file.write(json.dumps(row) + "\n")
        return self._points[key]

    def _read(self, path: Path) -> Iterator[Point]:
        for line in path.read_text().splitlines() if path.exists() else []:
            try:
                start_up_seconds, policy, setting, gpu_hours, attainment = json.loads(line)
            except ValueError:
                continue  # Cut off by an interrupted run, and measured again when needed.
            if policy == FIXED.name or start_up_seconds == self._case.start_up_seconds:
                yield Point(policy, setting, gpu_hours, attainment, stale=path != self._path)


def _cache_root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ullage"
    return Path(os.environ.get("ULLAGE_CACHE_DIR") or usual).expanduser()


def _key(policy: str, setting: Setting) -> str:
    return f"{policy} {[float(value) for value in setting.values()]}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
