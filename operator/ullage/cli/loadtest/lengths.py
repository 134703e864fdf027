"""The request lengths, as the options of `ullage loadtest` spell them."""

import math
from pathlib import Path

from ullage.api.spec import MOST_TOKENS
from ullage.cli.settings import parse_tokens
from ullage.cli.terminal import bad_usage
from ullage.inputs.traces import read_trace
from ullage.loadtest.options import Options, given_flags
from ullage.loadtest.workload import Lengths, RequestMix


def request_mix(options: Options) -> RequestMix:
    ways = given_flags(options, ("input_tokens", "output_tokens"))[:1]
    ways += given_flags(options, ("mix", "trace"))
    if len(ways) > 1:
        raise bad_usage(f"{ways[0]} and {ways[1]} both set the lengths. Give one of them.")
    prefix_tokens = _tokens(options["shared_prefix"] or "0", "--shared-prefix", least=0)
    trace_name = None
    if options["trace"] is not None:
        path = Path(options["trace"])
        lengths = [Lengths(each.prompt_tokens, each.output_tokens) for each in read_trace(path)]
        trace_name = path.name
    elif options["mix"] is not None:
        lengths = [_mix_part(part) for part in options["mix"].split(",")]
    else:
        input_tokens = _tokens(options["input_tokens"] or "512", "--input-tokens")
        output_tokens = _tokens(options["output_tokens"] or "128", "--output-tokens")
        lengths = [Lengths(input_tokens, output_tokens)]
    mix = RequestMix(lengths, prefix_tokens, trace_name)
    if prefix_tokens >= mix.longest_input_tokens:
        raise bad_usage("--shared-prefix is part of the prompt, so it must be shorter than that.")
    return mix


def _mix_part(text: str) -> Lengths:
    parts = text.split(":")
    try:
        weight = float(parts[2].strip().removesuffix("%")) if len(parts) == 3 else 1
    except ValueError:
        weight = math.nan
    if len(parts) not in (2, 3) or not 1e-9 < weight < 1e9:
        raise bad_usage(
            f"--mix: {text!r} is not INPUT:OUTPUT or INPUT:OUTPUT:WEIGHT, as in 512:128:9,8k:256:1."
        )
    return Lengths(_tokens(parts[0], "--mix"), _tokens(parts[1], "--mix"), weight)


def _tokens(text: str, flag: str, least: int = 1) -> int:
    try:
        tokens = parse_tokens(text)
    except ValueError as error:
        raise bad_usage(f"{flag}: {error}.") from None
    if not least <= tokens <= MOST_TOKENS:
        raise bad_usage(f"{flag} must be from {least} to {MOST_TOKENS:,} tokens.")
    return tokens
