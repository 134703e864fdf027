"""`ullage agent`: what this machine's GPUs hold, served or printed once."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ullage.api.gpu_report import Gpu, GpuReport
from ullage.api.refusal import bad_usage
from ullage.api.units import format_size
from ullage.cli.options import Logging, Output
from ullage.cli.terminal import printable, refusals_as_bad_input
from ullage.process.logs import LogFormat, start_logging

_NOT_READ = 1


def agent(
    once: Annotated[
        bool, Option("--once", help="Print one report. Exits with 1 unless every GPU is Ok.")
    ] = False,
    output: Annotated[
        Output, Option("--output", "-o", help="Format of that report.")
    ] = Output.TEXT,
    host: Annotated[str, Option(metavar="ADDRESS", help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Port to listen on.")] = 9410,
    interval_seconds: Annotated[float, Option(metavar="X", help="Pause between samples.")] = 2,
    timeout_seconds: Annotated[
        float, Option(metavar="X", help="How long a sample may take until the driver is Hung.")
    ] = 20,
    proc: Annotated[
        Path, Option(exists=True, file_okay=False, metavar="FOLDER", help="The node's /proc.")
    ] = Path("/proc"),
    log_format: Logging = LogFormat.AUTO,
) -> None:
    """Report the memory of this machine's NVIDIA GPUs, by process and by pod."""
    import asyncio

    from ullage.agent.sampler import GpuSampler
    from ullage.agent.server import serve

    with refusals_as_bad_input():
        for flag, seconds in (("interval", interval_seconds), ("timeout", timeout_seconds)):
            if not 0.01 <= seconds <= 3600:
                raise bad_usage(f"--{flag}-seconds must be from 0.01 to 3600")
        if output is Output.JSON and not once:
            raise bad_usage("--output needs --once; the service has its JSON at /report")
        sampler = GpuSampler(proc, timeout_seconds)
        if not once:
            start_logging(log_format)
            asyncio.run(serve(sampler, host, port, interval_seconds))
            return
    report = asyncio.run(sampler.sample_once())
    if output is Output.JSON:
        print(json.dumps(report.to_json(), indent=2))
    else:
        print("\n".join(map(printable, _lines(report))))
    if report.state != "Ok" or any(gpu.state != "Ok" for gpu in report.devices):
        raise typer.Exit(_NOT_READ)


def _lines(report: GpuReport) -> Iterator[str]:
    detail = report.message or f"driver {report.driver_version or 'of unknown version'}"
    yield f"{report.state}: {detail}"
    for gpu in report.gpus:
        yield ""
        yield f"{gpu.label}  {gpu.name or 'unknown product'}  {gpu.state}"
        yield from (f"  {line}" for line in _device_lines(gpu))


def _device_lines(gpu: Gpu) -> Iterator[str]:
    if memory := gpu.memory:
        used, free = format_size(memory.used_bytes), format_size(memory.free_bytes)
        yield f"{used} used and {free} free of {format_size(memory.total_bytes)}"
    if gpu.utilization_percent is not None:
        yield f"{gpu.utilization_percent}% utilization"
    for process in gpu.processes or []:
        size = "unknown" if process.used_bytes is None else format_size(process.used_bytes)
        owner = f"pod {process.pod_uid}" if process.pod_uid else f"{process.owner} process"
        yield f"{size:>10}  {owner}, pid {process.pid} {process.name or ''}".rstrip()
    if memory and memory.unattributed_bytes and not gpu.partitioned:
        yield f"{format_size(memory.unattributed_bytes):>10}  unattributed"
    if gpu.unknown:
        yield "Not known: " + ", ".join(f"{what} ({why})" for what, why in gpu.unknown.items())
