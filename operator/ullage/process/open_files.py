"""The limit on open files, whose usual soft value of 1,024 holds few streams."""

import resource
from contextlib import suppress

_MOST_OPEN_FILES = 1 << 20


def raise_open_file_limit() -> int:
    """Returns the limit that then holds."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _MOST_OPEN_FILES
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    # macOS reports no hard limit, and refuses more than 10,240.
    for limit in (wanted, 10_240):
        if limit > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return limit
    return soft
