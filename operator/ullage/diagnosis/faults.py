"""The kinds of failure, and how an exception that matches no pattern is classed."""

import re
from enum import Enum, auto


class Fault(Enum):
    """Of several in one log, the first in this order is taken for the root cause."""

    TOO_LITTLE_FREE = auto()
    NO_CACHE = auto()
    CONTEXT_TOO_LONG = auto()
    TOO_FEW_STATES = auto()
    PROFILE_DISTURBED = auto()
    GPU_OOM = auto()
    HOST_OOM = auto()
    SHARED_MEMORY = auto()
    MODEL_ACCESS = auto()
    PARALLEL_SIZE = auto()
    MODEL_LENGTH = auto()
    PRECISION = auto()
    OLD_DRIVER = auto()
    DRIVER = auto()
    SERVICE_LINK = auto()
    ARGUMENTS = auto()
    ARCHITECTURE = auto()
    DISK = auto()
    KERNEL = auto()
    MODEL_FILES = auto()
    KILLED = auto()
    NETWORK = auto()
    ALL_REDUCE = auto()
    KERNELS_FOLDER = auto()
    FILE_ACCESS = auto()
    EXCEPTION = auto()
    """Of a type that a lack of memory does not raise."""
    UNEXPLAINED = auto()


EXCEPTION = re.compile(r"(?<![A-Za-z0-9_])([A-Z][A-Za-z]{0,40}(?:Error|Exception))(?::|$)")
_NEVER_FROM_MEMORY = re.compile(
    "(?:Value|Validation|Type|Key|Index|Name|Attribute|Import|ModuleNotFound|NotImplemented|Syntax"
    "|FileNotFound|Permission|ZeroDivision|JSONDecode|UnicodeDecode|UnboundLocal|Recursion|OS"
    "|Assertion)Error"
)
_NEVER_FROM_MEMORY_SAYS = re.compile(
    r"not supported|[Uu]nsupported|size mismatch|must match the size|shapes cannot be multiplied"
    r"|is invalid for input of size|Expected all tensors|Cannot re-initialize CUDA|C compiler"
    r"|bootstrapping phase|undefined symbol|exceeds dimension size|Could not find nvcc"
)
_MAY_BE_MEMORY = re.compile(r"memory|alloc|\bOOM\b|KV cache|blocks|closed file", re.IGNORECASE)
RAISED_BY_THE_ENGINE = re.compile(
    r"(?:Runtime|Accelerator|Internal|OS|ChildFailed|(?:Dist|Ray)\w*|\w*(?:Memory|Dead))Error"
)
"""A server's other exceptions come from bad requests, and may repeat their text."""


def exception_fault(name: str, message: str) -> Fault:
    is_plain = _NEVER_FROM_MEMORY.fullmatch(name) or _NEVER_FROM_MEMORY_SAYS.search(message)
    return Fault.EXCEPTION if is_plain and not _MAY_BE_MEMORY.search(message) else Fault.UNEXPLAINED
