"""The options of `ullage loadtest`, checked before anything is sent."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ullage.api.refusal import Refusal
from ullage.api.spec import MOST_TOKENS
from ullage.api.text import decode_text
from ullage.inputs.overrides import parse_tokens
from ullage.inputs.traces import read_trace
from ullage.loadtest.ramp import RampSettings
from ullage.loadtest.results import LatencyTarget, ServerInfo
from ullage.loadtest.servers.url import ServerUrls
from ullage.loadtest.workload import Lengths, RequestMix
from ullage.process.urls import is_http_url

Options = Mapping[str, Any]
"""By the names of the command's parameters."""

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


def invalid(message: str) -> Refusal:
    return Refusal("InvalidOption", message)


def ramp_settings(options: Options) -> RampSettings:
    for name, (least, most) in _RANGES.items():
        if options[name] is not None and not least <= options[name] <= most:
            raise invalid(f"{_flag(name)} must be from {least:,} to {most:,}.")
    if options["step_seconds"] >= options["max_seconds"]:
        raise invalid("--max-seconds leaves no time for a step. Raise it, or lower --step-seconds.")
    return RampSettings(
        users=_users(options["users"]),
        step_seconds=options["step_seconds"],
        mix=_request_mix(options),
        max_seconds=options["max_seconds"],
        max_requests=options["max_requests"],
        stall_seconds=options["timeout_seconds"],
        keep_going=options["keep_going"],
        model=options["model"] or "",
    )


def latency_target(options: Options, info: ServerInfo) -> LatencyTarget:
    speed = options["target_tokens_per_second"]
    if speed is None:
        speed = info.min_tokens_per_second or _DEFAULT_TOKENS_PER_SECOND
    return LatencyTarget(
        first_token_seconds=options["target_first_token_seconds"],
        tokens_per_second_per_user=speed,
        latency_seconds=options["target_latency_seconds"],
        failed_percent=options["target_failed_percent"],
    )


def server_urls(options: Options) -> ServerUrls | None:
    """None for a deployment's name."""
    server = options["server"].strip()
    if re.fullmatch(_NAME, server) and not server.endswith("/v1"):
        _refuse(options, _FOR_URLS, "is for a URL; a deployment tells that itself")
        return None
    urls = ServerUrls(
        _url(server, "The server, unless it is a deployment's name,"),
        [_url(url, "--metrics-url") for url in options["metrics_url"] or ()],
        [_url(url, "--agent-url") for url in options["agent_url"] or ()],
        options["gpu_index"] or (),
    )
    _refuse(options, _FOR_NAMES, "is for a deployment's name, and not for a URL")
    if not urls.agents:
        _refuse(options, _FOR_AGENTS, "needs --agent-url")
    return urls


def server_info(options: Options, urls: ServerUrls) -> ServerInfo:
    reserve = _DEFAULT_RESERVE_PERCENT if options["reserve"] is None else options["reserve"]
    return ServerInfo(
        name=urls.server,
        model="",
        max_num_seqs=options["max_num_seqs"],
        reserve_percent=reserve if urls.agents else None,
    )


def read_key(file: str | Path | None) -> str | None:
    """A file may be the gateway's own, with comments and several keys."""
    source, text = _KEY_VARIABLE, os.environ.get(_KEY_VARIABLE, "")
    if file is not None:
        source = f"--api-key-file {file}"
        try:
            text = decode_text(Path(file).read_bytes())
        except OSError as error:
            raise invalid(f"Cannot read {source}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise invalid(f"{source} is not text.") from None
    lines = (line.strip() for line in text.splitlines())
    key = next((line for line in lines if line and not line.startswith("#")), None)
    if key is None and file is not None:
        raise invalid(f"{source} holds no key.")
    if key and not (key.isascii() and key.isprintable()):
        raise invalid(f"The key in {source} has characters that a header cannot hold.")
    return key


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _given(options: Options, names: tuple[str, ...]) -> list[str]:
    return [_flag(name) for name in names if options[name] not in (None, (), [])]


def _refuse(options: Options, names: tuple[str, ...], why: str) -> None:
    if given := _given(options, names):
        raise invalid(f"{given[0]} {why}.")


def _url(text: str, what: str) -> str:
    """The text is never quoted back, since it may hold a secret."""
    if not is_http_url(text) or not text.isprintable() or " " in text:
        raise invalid(f"{what} must be a URL such as http://localhost:8000.")
    parts = urlsplit(text)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise invalid(
            f"A URL takes no password and no query. Put a key in {_KEY_VARIABLE} or --api-key-file."
        )
    return text


def _users(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise invalid(f"--users {text!r} is not a list of numbers, such as 1,2,4.")
    users = sorted(set(map(int, parts)))
    if users[0] < 1 or users[-1] > _MOST_USERS:
        raise invalid(f"--users must each be from 1 to {_MOST_USERS:,}.")
    return users


def _request_mix(options: Options) -> RequestMix:
    ways = _given(options, ("input_tokens", "output_tokens"))[:1]
    ways += _given(options, ("mix", "trace"))
    if len(ways) > 1:
        raise invalid(f"{ways[0]} and {ways[1]} both set the lengths. Give one of them.")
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
        raise invalid("--shared-prefix is part of the prompt, so it must be shorter than that.")
    return mix


def _mix_part(text: str) -> Lengths:
    parts = text.split(":")
    try:
        weight = float(parts[2].strip().removesuffix("%")) if len(parts) == 3 else 1
    except ValueError:
        weight = math.nan
    if len(parts) not in (2, 3) or not 1e-9 < weight < 1e9:
        raise invalid(
            f"--mix: {text!r} is not INPUT:OUTPUT or INPUT:OUTPUT:WEIGHT, as in 512:128:9,8k:256:1."
        )
    return Lengths(_tokens(parts[0], "--mix"), _tokens(parts[1], "--mix"), weight)


def _tokens(text: str, flag: str, least: int = 1) -> int:
    try:
        tokens = parse_tokens(text)
    except ValueError as error:
        raise invalid(f"{flag}: {error}.") from None
    if not least <= tokens <= MOST_TOKENS:
        raise invalid(f"{flag} must be from {least} to {MOST_TOKENS:,} tokens.")
    return tokens
