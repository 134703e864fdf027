"""What a reader should know of the steps, each said once. Pure."""

from collections import defaultdict
from collections.abc import Sequence

from ullage.loadtest.records import Step


def step_notes(steps: Sequence[Step]) -> list[str]:
    users_by_note = defaultdict(list)
    for step in steps:
        for note in step.notes:
            users_by_note[note].append(step.users)
    notes = [
        f"At {', '.join(map(str, users))} user{'' if users == [1] else 's'}: {note}"
        for note, users in users_by_note.items()
    ]
    if len(replicas := {step.replicas for step in steps if step.replicas}) > 1:
        notes.append(
            f"The steps ran on {min(replicas)} to {max(replicas)} replicas. Fix the count to "
            "compare them."
        )
    return notes
