"""`ullage loadtest` as a user runs it."""

import subprocess
import sys
from collections.abc import Sequence

from testbed.errors import TestbedError
from ullage.loadtest.results import LoadReport, StepResult


def run_loadtest(
    url: str, users: Sequence[int], seconds: float, input_tokens: int, output_tokens: int
) -> list[StepResult]:
    """A missed latency target does not matter here, but a failed request does."""
    command = [
        *(sys.executable, "-m", "ullage", "loadtest", url, "--keep-going", "--output=json"),
        f"--users={','.join(map(str, users))}",
        f"--step-seconds={seconds}",
        f"--input-tokens={input_tokens}",
        f"--output-tokens={output_tokens}",
    ]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode not in (0, 1) or not result.stdout:
        raise TestbedError(f"ullage loadtest gave no report:\n{result.stderr}")
    report = LoadReport.model_validate_json(result.stdout)
    for step in report.steps:
        if step.error_counts or not step.requests:
            problem = step.error_counts or "no request finished"
            raise TestbedError(f"ullage loadtest with --users={step.users}: {problem}")
    if len(report.steps) < len(users):
        raise TestbedError(f"ullage loadtest ended early: {report.ending_message}")
    return report.steps
