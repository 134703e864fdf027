"""The options of `ullage loadtest`, checked before anything is sent."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ullage.api.spec import MOST_TOKENS
from ullage.api.text import decode_text
from ullage.cli.settings import parse_tokens
from ullage.cli.terminal import bad_usage
from ullage.cli.urls import is_http_url
from ullage.inputs.traces import read_trace
from ullage.loadtest.ramp import Order
from ullage.loadtest.records import LatencyTarget, Subject
from ullage.loadtest.url_target import Addresses
from ullage.loadtest.workload import Lengths, Workload

Options = Mapping[str, Any]

_KEY_VARIABLE = "ULLAGE_API_KEY"
# Perhaps after its kind, as kubectl prints it.
_NAME = r"([-.A-Za-z0-9]+/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_MOST_USERS = 10_000
_DEFAULT_TOKENS_PER_SECOND, _DEFAULT_RESERVE_PERCENT = 10, 10
_WEEK_SECONDS = 7 * 86_400
_RANGES = {
    "step_seconds": (0.1, _WEEK_SECONDS),
    "target_first_token_seconds": (0.001, _WEEK_SECONDS),
    "target_tokens_per_second": (0, 100_000),
    "target_latency_seconds": (0.001, _WEEK_SECONDS),
    "target_failed_percent": (0, 100),
    "max_seconds": (0.1, _WEEK_SECONDS),
    "max_requests": (1, 1_000_000_000),
    "timeout_seconds": (0.1, _WEEK_SECONDS),
    "reserve": (0, 90),
    "max_num_seqs": (1, 100_000),
}
_FOR_AGENTS = ("gpu_index", "reserve")
_FOR_URLS = ("metrics_url", "agent_url", "max_num_seqs", *_FOR_AGENTS)
_FOR_NAMES = ("namespace", "context", "kubeconfig")


def order_of(options: Options) -> Order:
    for name, (least, most) in _RANGES.items():
        if options[name] is not None and not least <= options[name] <= most:
            raise bad_usage(f"{_flag(name)} must be from {least:,} to {most:,}.")
    if options["step_seconds"] >= options["max_seconds"]:
        raise bad_usage(
            "--max-seconds leaves no time for a step. Raise it, or lower --step-seconds."
        )
    speed = options["target_tokens_per_second"]
    return Order(
        users=_users(options["users"]),
        step_seconds=options["step_seconds"],
        workload=_workload(options),
        target=LatencyTarget(
            first_token_seconds=options["target_first_token_seconds"],
            tokens_per_second_per_user=_DEFAULT_TOKENS_PER_SECOND if speed is None else speed,
            latency_seconds=options["target_latency_seconds"],
            failed_percent=options["target_failed_percent"],
        ),
        most_seconds=options["max_seconds"],
        most_requests=options["max_requests"],
        stall_seconds=options["timeout_seconds"],
        keep_going=options["keep_going"],
        model=options["model"],
    )


def addresses_of(options: Options) -> Addresses | None:
    """None for a deployment's name."""
    server = options["server"].strip()
    if re.fullmatch(_NAME, server) and not server.endswith("/v1"):
        _refuse_given(options, _FOR_URLS, "is for a URL; a deployment tells that itself")
        return None
    addresses = Addresses(
        _url(server, "The server, unless it is a deployment's name,"),
        [_url(url, "--metrics-url") for url in options["metrics_url"] or ()],
        [_url(url, "--agent-url") for url in options["agent_url"] or ()],
        options["gpu_index"] or (),
    )
    _refuse_given(options, _FOR_NAMES, "is for a deployment's name, and not for a URL")
    if not addresses.agents:
        _refuse_given(options, _FOR_AGENTS, "needs --agent-url")
    return addresses


def subject_of(options: Options, addresses: Addresses) -> Subject:
    reserve = _DEFAULT_RESERVE_PERCENT if options["reserve"] is None else options["reserve"]
    return Subject(
        name=addresses.server,
        model="",
        max_num_seqs=options["max_num_seqs"],
        reserve_percent=reserve if addresses.agents else None,
    )


def read_key(file: str | Path | None) -> str | None:
    """A file may be the gateway's own, with comments and several keys."""
    source, text = _KEY_VARIABLE, os.environ.get(_KEY_VARIABLE, "")
    if file is not None:
        source = f"--api-key-file {file}"
        try:
            text = decode_text(Path(file).read_bytes())
        except OSError as error:
            raise bad_usage(f"Cannot read {source}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise bad_usage(f"{source} is not text.") from None
    lines = (line.strip() for line in text.splitlines())
    key = next((line for line in lines if line and not line.startswith("#")), None)
    if key is None and file is not None:
        raise bad_usage(f"{source} holds no key.")
    if key and not (key.isascii() and key.isprintable()):
        raise bad_usage(f"The key in {source} has characters that a header cannot hold.")
    return key


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _given(options: Options, names: tuple[str, ...]) -> list[str]:
    return [_flag(name) for name in names if options[name] not in (None, (), [])]


def _refuse_given(options: Options, names: tuple[str, ...], why: str) -> None:
    if given := _given(options, names):
        raise bad_usage(f"{given[0]} {why}.")


def _url(text: str, what: str) -> str:
    """The text is never quoted back, since it may hold a secret."""
    if not is_http_url(text) or not text.isprintable() or " " in text:
        raise bad_usage(f"{what} must be a URL such as http://localhost:8000.")
    parts = urlsplit(text)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise bad_usage(
            f"A URL takes no password and no query. Put a key in {_KEY_VARIABLE} or --api-key-file."
        )
    return text


def _users(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise bad_usage(f"--users {text!r} is not a list of numbers, such as 1,2,4.")
    users = sorted(set(map(int, parts)))
    if users[0] < 1 or users[-1] > _MOST_USERS:
        raise bad_usage(f"--users must each be from 1 to {_MOST_USERS:,}.")
    return users


def _workload(options: Options) -> Workload:
    ways = _given(options, ("input_tokens", "output_tokens"))[:1] + _given(
        options, ("mix", "trace")
    )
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
        lengths = [
            Lengths(input_tokens, _tokens(options["output_tokens"] or "128", "--output-tokens"))
        ]
    workload = Workload(lengths, prefix_tokens, trace_name)
    if prefix_tokens >= workload.longest_input_tokens:
        raise bad_usage("--shared-prefix is part of the prompt, so it must be shorter than that.")
    return workload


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
