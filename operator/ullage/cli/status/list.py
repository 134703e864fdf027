"""Many deployments, one a line."""

from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from ullage.api.conditions import ConditionType
from ullage.api.refusal import Refusal
from ullage.cli.status.ages import age
from ullage.cli.terminal import printable
from ullage.status.snapshot import Snapshot

_COLUMNS = ("NAMESPACE", "NAME", "READY", "REPLICAS", "SEATS", "LAST FAILURE", "ATTENTION")
_UNKNOWN = "-"


def tabulate(deployments: Sequence[Snapshot], now: datetime, namespaces: bool) -> list[Text]:
    rows = [_COLUMNS, *([each.namespace, each.name, *_cells(each, now)] for each in deployments)]
    rows = [[printable(cell) for cell in cells[0 if namespaces else 1 :]] for cells in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [Text("  ".join(map(str.ljust, cells, widths)).rstrip()) for cells in rows]
    lines[0].stylize("bold")
    return lines


def _cells(snapshot: Snapshot, now: datetime) -> list[str]:
    try:
        status = snapshot.status
    except Refusal as refusal:
        return [_UNKNOWN] * 4 + [refusal.reason]
    if (ready := status.condition(ConditionType.READY)) is None:
        return [_UNKNOWN] * 4 + ["NoStatus"]
    plan, failure, wanted = status.plan, status.last_failure, status.desired_replicas
    reasons = [
        *(["NewerSpec"] if snapshot.outdated else []),
        *([ready.reason] if ready.status != "True" else []),
        *(concern.reason for concern in snapshot.concerns),
    ]
    return [
        ready.status,
        f"{status.ready_replicas}/{_UNKNOWN if wanted is None else wanted}",
        str(plan.seats.full_context) if plan and plan.kv_bytes_per_token else _UNKNOWN,
        f"{failure.phase}, {age(failure.time, now)}" if failure else _UNKNOWN,
        ",".join(dict.fromkeys(reasons)) or _UNKNOWN,
    ]
