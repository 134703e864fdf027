"""Whether the step that vLLM dumps as it dies was prefill or decode. None of it is quoted."""

import re
from typing import Literal

Stage = Literal["prefill", "decode"]

DUMP = "Dumping scheduler output"
_SCHEDULED = re.compile(r"\bnum_scheduled_tokens=\{([^{}]*+)\}")
_COUNT = re.compile(r": ([0-9]{1,9})(?:,|$)")
_MOST_DECODED_TOKENS = 16
"""A decode step takes one token a request, and a few more with speculation."""


def stage_of_dump(line: str) -> Stage | None:
    if "scheduled_new_reqs=[NewRequestData" in line:
        return "prefill"
    scheduled = _SCHEDULED.search(line)
    most_tokens = max(map(int, _COUNT.findall(scheduled[1])), default=0) if scheduled else 0
    if most_tokens > _MOST_DECODED_TOKENS:
        return "prefill"
    speculates = "scheduled_spec_decode_tokens={}" not in line
    return "decode" if most_tokens == 1 or (most_tokens and speculates) else None
