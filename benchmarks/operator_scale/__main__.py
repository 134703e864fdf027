"""Exits 1 when a target is missed, and 2 when nothing can be measured."""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

import uvloop

from operator_scale import objects
from operator_scale.measure import REST_SECONDS, prepared
from operator_scale.running import Operator, installed
from testbed.control_plane import ControlPlane
from testbed.errors import TestbedError
from ullage.process.open_files import raise_open_file_limit

_MOST_TIME_RATIO = 12
_MOST_MEMORY_MB = 400
_MOST_REACTION_SECONDS = 5
# Holding the unrelated pods as text alone would take more than twice this.
_MOST_GROWTH_BYTES_A_POD = 400


class _Verdicts:
    all_met = True

    def tell(self, is_met: bool, figure: str) -> None:
        self.all_met &= is_met
        print(f"{'met   ' if is_met else 'MISSED'}  {figure}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="operator_scale", description=__doc__)
    parser.add_argument("--deployments", type=int, choices=(200, 500, 1000), default=1000)
    count = parser.parse_args(arguments).deployments
    raise_open_file_limit()
    verdicts = _Verdicts()
    try:
        with installed() as (plane, operator):
            tenth_seconds = uvloop.run(_measure_small(plane, operator, count, verdicts))
        with installed() as (plane, operator):
            uvloop.run(_measure_large(plane, operator, count, tenth_seconds, verdicts))
        return 0 if verdicts.all_met else 1
    except* TestbedError as errors:
        print(errors.exceptions[0], file=sys.stderr)
    return 2


async def _measure_small(
    plane: ControlPlane, operator: Operator, count: int, verdicts: _Verdicts
) -> float:
    """Growth is measured here, where the heap has little freed memory to hide it in."""
    async with prepared(plane, operator) as bench:
        seconds = await bench.converge_seconds(count // 10)
        print(
            f"{count // 10} LLMDeployments over {objects.NODES} nodes were Ready in {seconds:.1f} s"
        )
        pods = 10 * count
        growth_mb = await bench.growth_mb(pods)
        verdicts.tell(
            growth_mb * 1e6 <= _MOST_GROWTH_BYTES_A_POD * pods,
            f"{pods:,} unrelated pods changed its memory by {growth_mb:+.1f} MB",
        )
    return seconds


async def _measure_large(
    plane: ControlPlane, operator: Operator, count: int, tenth_seconds: float, verdicts: _Verdicts
) -> None:
    async with prepared(plane, operator) as bench:
        seconds = await bench.converge_seconds(count)
        verdicts.tell(
            seconds <= _MOST_TIME_RATIO * tenth_seconds,
            f"{count} were Ready in {seconds:.1f} s, {seconds / tenth_seconds:.1f} times that "
            f"(at most {_MOST_TIME_RATIO}), on {operator.cpu_seconds():.0f} s of its CPU",
        )
        rest = await bench.rest()
        verdicts.tell(
            rest.writes == 0,
            f"{rest.writes} writes in {REST_SECONDS} s at rest, with {rest.cpu_share:.0%} of a "
            f"core and {rest.engine_scrapes_per_second:.0f} engines read a second",
        )
        for when, react in (
            ("at rest", bench.reaction_seconds),
            ("as a node changes", bench.reaction_seconds_as_a_node_changes),
        ):
            reactions = await react()
            verdicts.tell(
                max(reactions) <= _MOST_REACTION_SECONDS,
                f"Scaling {when}: median {median(reactions):.1f} s, longest {max(reactions):.1f} s "
                f"of {len(reactions)} (at most {_MOST_REACTION_SECONDS})",
            )
        peak_mb = operator.memory_mb("VmHWM")
        verdicts.tell(
            peak_mb < _MOST_MEMORY_MB, f"Peak memory {peak_mb:.0f} MB (under {_MOST_MEMORY_MB})"
        )


if __name__ == "__main__":
    sys.exit(main())
