"""What `engine.extraArgs` may hold, and which of the user's settings the budget leaves out."""

from ullage.api.conditions import Reason
from ullage.api.refusal import Refusal
from ullage.api.spec import EngineSpec
from ullage.vllm import known_flags as known
from ullage.vllm.command_line import CommandLine, parse_command_line


def check_extra_args(engine: EngineSpec) -> CommandLine:
    """Refuses flags that Ullage sets. Messages leave values out, since one may be a key."""
    extras = parse_command_line(engine.extra_args or [], has_model=False)
    for flag in extras.flags.values():
        if advice := known.ADVICE_BY_OWNED_FLAG.get(flag.name):
            meaning = "" if flag.written == flag.name else f" ({flag.name})"
            raise Refusal(
                Reason.PLANNED_FLAG_IN_EXTRA_ARGS,
                f"engine.extraArgs holds {flag.written}{meaning}, which Ullage decides. {advice}.",
            )
    if extras.errors:
        raise Refusal(Reason.INVALID_EXTRA_ARGS, f"In engine.extraArgs, {extras.errors[0]}")
    return extras


def uncounted_settings(line: CommandLine, engine: EngineSpec) -> list[str]:
    """Flags and variables that change GPU memory by an amount that the budget leaves out."""
    variables = {variable.name for variable in engine.env or []} & {*known.UNCOUNTED_VARIABLES}
    return sorted([*line.uses(*known.UNCOUNTED_FLAGS), *variables])
