"""Says of one run of a job which rank failed first, and what the other crashes are to it."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.render.facts import pairs
from segvcatch.stacks.wording import listing, span
from segvcatch.triage.model import Crash, JobRun, Role
from segvcatch.triage.scanning import Scanned, Study


def job_run(members: Sequence[Scanned], first: Scanned, found: Study | None) -> JobRun:
    world_size = first.world_size or next((one.world_size for one in members if one.world_size), None)
    for one in members:
        one.crash.role = _role(one, first)
    crash = first.crash
    context = f", with {pairs(crash.context, 120)}" if crash.context else ""
    what = found.summary if found else f"{crash.signal}."
    return JobRun(
        id=first.failure.job or None,
        launcher=first.launcher,
        restart=first.failure.restart,
        world_size=world_size,
        count=len(members),
        summary=f"{who(crash)} failed first, at {clock(crash.time)} UTC{context}: {what}",
        first_failure=crash,
        later_failures=[one.crash for one in members if one is not first],
        note=_missing_culprit(members, world_size) if first.failure.is_victim else None,
    )


def _role(one: Scanned, first: Scanned) -> Role:
    if one is first:
        return "first"
    if one.crash.fingerprint == first.crash.fingerprint and not one.failure.is_victim:
        return "same_bug"
    # Ranks wait for each other. Other processes of a job, such as Ray's tasks, need not.
    has_peers = one.crash.rank is not None and one.world_size != 1
    return "followed" if one.failure.is_victim or has_peers else "later"


def _missing_culprit(members: Sequence[Scanned], world_size: int | None) -> str:
    note = "A watchdog or another process ended it, so the cause probably left no dump: a hang, a kill or an exception."
    spans, expected = [], 0
    for rank in [*sorted({one.crash.rank for one in members if one.crash.rank is not None}), world_size or 0]:
        if expected < rank <= (world_size or 0):
            spans.append(span(expected, rank - 1))
        expected = max(expected, rank + 1)
    return f"{note} Ranks with no dump: {listing(spans, 8)}." if spans else note


def who(crash: Crash) -> str:
    """Such as "rank 3 on node-17"."""
    name = f"pid {crash.pid}" if crash.rank is None else f"rank {crash.rank}"
    if crash.worker_of is not None:
        name = f"a DataLoader worker ({name})" if crash.rank is None else f"a DataLoader worker of {name}"
    return name + (f" ({crash.task})" if crash.task else "") + (f" on {crash.host}" if crash.host else "")


def clock(time: str) -> str:
    return time[:19].replace("T", " ")
