"""Exits 1 when the tools disagree, and 2 when nothing can be measured."""

import argparse
import json
import sys
import urllib.request
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from loadtest_generator.command import run_loadtest
from loadtest_peer.figures import LATENCY, TOLERANCE, Comparison, Figures, figures_of
from loadtest_peer.peer import Guidellm
from real_vllm import MODEL_ID, ensure_vllm, serve
from testbed.errors import TestbedError

_USERS = (1, 4)
_INPUT_TOKENS, _OUTPUT_TOKENS = 48, 16
_WARM_UP_SECONDS = 8
_ENGINE_FLAGS = (
    # Either tool's prompts would otherwise gain from what it had sent in an earlier round.
    "--no-enable-prefix-caching",
    # A CPU without 16-bit arithmetic finishes too few requests in a round.
    "--dtype=float32",
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="loadtest_peer", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=(2, 4, 6), default=2)
    parser.add_argument(
        "--seconds", type=int, choices=range(10, 301), default=20, metavar="10..300"
    )
    options = parser.parse_args(arguments)
    try:
        peer, installation = Guidellm.ensure(), ensure_vllm()
        title = f"guidellm {peer.version()}, vLLM {installation.version} on CPU"
        with serve(*_ENGINE_FLAGS, installation=installation) as engine:
            alone, _ = run_loadtest(
                engine.url, _USERS, _WARM_UP_SECONDS, _INPUT_TOKENS, _OUTPUT_TOKENS
            )
            lone_seconds = figures_of(alone)[LATENCY]
            results = {
                users: _compare(
                    peer, engine.url, users, options.rounds, options.seconds, lone_seconds
                )
                for users in _USERS
            }
    except (TestbedError, OSError) as error:
        print(f"Cannot measure: {error}", file=sys.stderr)
        return 2
    print(f"{title}, {options.rounds} x {options.seconds} s for each tool")
    for users, comparisons in results.items():
        print(f"\n{f'users: {users}':26}{'ullage':>10}{'guidellm':>10}{'ratio':>8}{'noise':>8}")
        for name, each in comparisons.items():
            means = f"{fmean(each.ours):>10.3f}{fmean(each.theirs):>10.3f}"
            print(f"{name:26}{means}{each.ratio:>8.3f}{each.noise:>8.0%}")
    every = [each for comparisons in results.values() for each in comparisons.values()]
    met = all(each.agrees for each in every)
    print(f"\nEvery figure within {TOLERANCE:.0%}: {'met' if met else 'MISSED'}")
    if any(each.noise > TOLERANCE for each in every):
        print("A tool disagreed with itself by more than that. Run it again on an idle machine.")
    return 0 if met else 1


def _compare(
    peer: Guidellm, url: str, users: int, rounds: int, seconds: int, lone_seconds: float
) -> dict[str, Comparison]:
    measure_theirs = partial(
        peer.measure,
        # As in `ullage loadtest`. How users are spread decides whose prompts are read together.
        joining_seconds=lone_seconds,
        text_tokens=_INPUT_TOKENS - _template_tokens(url),
        output_tokens=_OUTPUT_TOKENS,
    )
    ours: list[Figures] = []
    theirs: list[Figures] = []
    # Ours, theirs, theirs, ours: a steady drift of the machine then falls on both alike.
    for turn in range(2 * rounds):
        is_ours = turn % 4 in (0, 3)
        print(
            f"Measuring {'ullage' if is_ours else 'guidellm'}, users: {users}...", file=sys.stderr
        )
        if is_ours:
            [step] = run_loadtest(url, [users], seconds, _INPUT_TOKENS, _OUTPUT_TOKENS)
            ours.append(figures_of(step))
        else:
            theirs.append(measure_theirs(url, users, seconds))
    return {
        name: Comparison([run[name] for run in ours], [run[name] for run in theirs])
        for name in ours[0]
    }


def _template_tokens(url: str) -> int:
    body = json.dumps({"model": MODEL_ID, "messages": [{"role": "user", "content": "a"}]}).encode()
    request = urllib.request.Request(f"{url}/tokenize", body, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=30) as answer:
        return int(json.load(answer)["count"]) - 1


if __name__ == "__main__":
    sys.exit(main())
