"""Which vLLM a deployment runs."""

import re
from dataclasses import dataclass
from typing import Self

from ullage.api.conditions import Reason
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import EngineSpec

OFFICIAL_REPOSITORY = "vllm/vllm-openai"

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:[-+._a-z].*)?")
# Other publishers number their images in their own way, such as 25.09 or 1.2.3.
_TAG_OF_ANY_IMAGE = re.compile(r"v?0\.[0-9]+\.[0-9]+")


@dataclass(frozen=True, order=True)
class EngineVersion:
    major: int
    minor: int
    patch: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads 0.33, v0.33.0 and 0.33.0-cu130 alike. Raises ValueError for anything else."""
        match = _VERSION.fullmatch(text.strip())
        if not match:
            raise ValueError(f"{text!r} is not a vLLM version, such as {DEFAULT_VERSION}")
        return cls(*(int(part or 0) for part in match.groups()))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


OLDEST_VERSION = EngineVersion(0, 10)
DEFAULT_VERSION = EngineVersion(0, 33)
NEWEST_KNOWN_VERSION = EngineVersion(0, 35)


@dataclass(frozen=True)
class Engine:
    """An image, and the vLLM version that it holds."""

    image: str
    version: EngineVersion


def choose_engine(engine: EngineSpec) -> Engine:
    if engine.version:
        try:
            version, origin = EngineVersion.parse(engine.version), "engine.version"
        except ValueError as error:
            raise Refusal(Reason.UNKNOWN_ENGINE_VERSION, f"engine.version: {error}.") from None
    elif engine.image:
        version, origin = _tagged_version(engine.image), f"The tag of {engine.image}"
    else:
        version, origin = DEFAULT_VERSION, "The default"
    if version < OLDEST_VERSION:
        raise Refusal(
            Reason.UNKNOWN_ENGINE_VERSION,
            f"{origin} names vLLM {version}, and Ullage knows the memory rules from "
            f"{OLDEST_VERSION} on. Run a newer vLLM, and set engine.version if the tag is not "
            "its version.",
        )
    return Engine(engine.image or f"{OFFICIAL_REPOSITORY}:v{version}", version)


def image_on(pool: GpuPool, engine: Engine) -> str:
    """The official image has a build of its own for AMD."""
    repository, _, tag = engine.image.rpartition(":")
    if repository.removesuffix("-rocm") != OFFICIAL_REPOSITORY:
        return engine.image
    return f"{OFFICIAL_REPOSITORY}{'-rocm' if pool.is_amd else ''}:{tag}"


def drains_on_sigterm(version: EngineVersion) -> bool:
    """Whether --shutdown-timeout exists. Without it SIGTERM aborts running requests."""
    return version >= EngineVersion(0, 18)


def can_fix_cache_size(version: EngineVersion) -> bool:
    """Whether --kv-cache-memory-bytes exists."""
    return version >= EngineVersion(0, 10, 2)


def logs_prompts_by_default(version: EngineVersion) -> bool:
    """Whether it takes --disable-log-requests to keep prompts out of the pod's log."""
    return version < EngineVersion(0, 10, 1)


def _tagged_version(image: str) -> EngineVersion:
    reference = image.partition("@")[0]
    tag = reference.rpartition("/")[2].partition(":")[2]
    trusted = _TAG_OF_ANY_IMAGE.match(tag) or OFFICIAL_REPOSITORY in reference
    if trusted and _VERSION.fullmatch(tag):
        return EngineVersion.parse(tag)
    raise Refusal(
        Reason.UNKNOWN_ENGINE_VERSION,
        f"The tag of {image} does not tell which vLLM it holds, and the memory rules differ by "
        f"version. Set engine.version, such as {DEFAULT_VERSION}.",
    )
