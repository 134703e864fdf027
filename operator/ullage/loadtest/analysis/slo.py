"""Whether a step met the latency target, and how it missed it. Pure."""

from ullage.api.units import counted
from ullage.loadtest.results import LatencyTarget, StepResult

SERVER_FAILED = "the server failed"


def is_too_slow(step: StepResult, target: LatencyTarget) -> bool:
    speed = step.tokens_per_second_per_user
    return speed is not None and speed.p50 < target.tokens_per_second_per_user


def starts_late(step: StepResult, target: LatencyTarget) -> bool:
    wait = step.first_token_seconds
    return wait is not None and wait.p95 > target.first_token_seconds


def are_too_many(failures: int, step: StepResult, target: LatencyTarget) -> bool:
    return 100 * failures > target.failed_percent * (step.requests + step.refusals + step.errors)


def is_unmeasured(step: StepResult) -> bool:
    """Nothing at all happened, and nothing was overdue yet."""
    return not (
        step.output_tokens_per_second
        or step.first_token_seconds
        or step.requests + step.refusals + step.errors
    )


def find_violations(step: StepResult, target: LatencyTarget) -> list[str]:
    violations = []
    if step.ooms:
        violations.append(counted(step.ooms, "out-of-memory error"))
    if are_too_many(step.refusals + step.errors, step, target):
        failures = ((step.errors, "error"), (step.refusals, "refusal"))
        violations.append(" and ".join(counted(*each) for each in failures if each[0]))
    if step.first_token_seconds and starts_late(step, target):
        violations.append(
            f"first token after {step.first_token_seconds.p95:,.2f} s (p95), over "
            f"{target.first_token_seconds:g} s"
        )
    if step.tokens_per_second_per_user and is_too_slow(step, target):
        violations.append(
            f"{step.tokens_per_second_per_user.p50:,.1f} tokens a second a user (median), under "
            f"{target.tokens_per_second_per_user:g}"
        )
    latency, most_seconds = step.latency_seconds, target.latency_seconds
    if latency and most_seconds is not None and latency.p95 > most_seconds:
        violations.append(f"answer after {latency.p95:,.2f} s (p95), over {most_seconds:g} s")
    if is_unmeasured(step):
        violations.append("no token arrived")
    return violations
