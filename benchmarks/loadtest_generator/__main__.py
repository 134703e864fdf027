"""Exits 1 when the generator is the limit, and 2 when nothing can be measured."""

import argparse
import math
import sys
from collections.abc import Sequence

from loadtest_generator import paced
from loadtest_generator.command import run_loadtest
from real_vllm.serving import launch
from testbed.errors import TestbedError
from ullage.loadtest.results import StepResult

_USERS = (10, 100, 500)
_STEP_SECONDS = 15
_INPUT_TOKENS, _OUTPUT_TOKENS = 1024, 128
_TOLERANCE = 0.05
_MOST_CPU_SHARE = 0.8


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="loadtest_generator", description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=_USERS, metavar="N")
    users = sorted(set(parser.parse_args(arguments).users))
    print(f"Measuring {len(users)} x {_STEP_SECONDS} s...", file=sys.stderr)
    try:
        with launch([sys.executable, "-m", paced.__name__], {}) as server:
            steps = run_loadtest(server.url, users, _STEP_SECONDS, _INPUT_TOKENS, _OUTPUT_TOKENS)
    except TestbedError as error:
        print(f"Cannot measure: {error}", file=sys.stderr)
        return 2
    print(f"{'users':40}" + "".join(f"{step.users:>9,}" for step in steps))
    print(f"{'offered tokens a second':40}" + "".join(f"{_offered(s):>9,.0f}" for s in steps))
    columns = [_ratios(step) for step in steps]
    for name in columns[0]:
        print(f"{name + ', over offered':40}" + "".join(f"{c[name]:>9.3f}" for c in columns))
    shares = [step.generator_cpu_share or math.nan for step in steps]
    print(f"{'CPU of the generator, share of a core':40}" + "".join(f"{s:>9.2f}" for s in shares))
    met = all(abs(ratio - 1) <= _TOLERANCE for column in columns for ratio in column.values())
    met = met and all(share <= _MOST_CPU_SHARE for share in shares)
    print(
        f"\nWithin {_TOLERANCE:.0%} of what was offered, on at most {_MOST_CPU_SHARE} of a core: "
        f"{'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


def _offered(step: StepResult) -> float:
    """Tokens a second, for users who lose no time between requests."""
    return step.users * _OUTPUT_TOKENS / paced.due_seconds(_OUTPUT_TOKENS)


def _ratios(step: StepResult) -> dict[str, float]:
    speed = step.tokens_per_second_per_user
    ratios = {
        "throughput": (step.output_tokens_per_second or math.nan) / _offered(step),
        "speed a user p50": speed.p50 * paced.BETWEEN_TOKENS_SECONDS if speed else math.nan,
    }
    for name, percentiles, offered_seconds in (
        ("first token", step.first_token_seconds, paced.due_seconds(1)),
        ("latency", step.latency_seconds, paced.due_seconds(_OUTPUT_TOKENS)),
    ):
        ratios[f"{name} p50"] = percentiles.p50 / offered_seconds if percentiles else math.nan
        ratios[f"{name} p95"] = percentiles.p95 / offered_seconds if percentiles else math.nan
    return ratios


if __name__ == "__main__":
    sys.exit(main())
