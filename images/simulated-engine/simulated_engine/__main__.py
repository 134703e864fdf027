"""`python3 -m simulated_engine MODEL [flags]`, in place of `vllm serve MODEL [flags]`."""

import asyncio
import os
import sys
from dataclasses import replace

from simulated_engine import lifecycle, log
from simulated_engine.crash import Crash, log_failed_start
from simulated_engine.flags import parse_flags
from simulated_engine.settings import SettingsError, read_settings


def main() -> int:
    try:
        settings = read_settings(os.environ)
    except SettingsError as error:
        log.fatal(f"simulated engine: {error}")
        return 2
    flags = parse_flags(sys.argv[1:], settings)
    if not flags.api_key and (key := os.environ.get("VLLM_API_KEY")):
        flags = replace(flags, api_key=[key])
    try:
        asyncio.run(lifecycle.run(flags, settings))
    except Crash as crash:
        log_failed_start(crash)
        return 1
    except lifecycle.StartupError as error:
        log.fatal(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
