"""Follows a rank's wait on through its threads, tasks and processes, for which a brief is not enough."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.diagnosis.stall import explain_stall
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import IN_JOURNAL
from segvcatch.format.model import Finding
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.stack_groups import Position
from segvcatch.report.triage.rank_stacks import where
from segvcatch.store.reading import load

_MAX_DUMPS = 16  # each is read again, and whole


class StuckRank(NamedTuple):
    dump: Failure  # of the process where its waits end
    where: str
    reason: str = ""
    finding: Finding | None = None
    steps: Sequence[tuple[str, str]] = ()  # as in a StallExplanation, like the next
    cycle_start: int | None = None


def look_into(position: Position) -> StuckRank:
    by_briefs = StuckRank(position.innermost, where(position))
    if position.is_in_collective or position.innermost.kind == "exception":
        return by_briefs
    children = [child.stall_dump() for child in position.tree.living_children(position.chain[0])]
    chain = {one.pid for one in position.dumps}
    others = [one for one in children if one.pid not in chain]
    others.sort(key=lambda one: (one.kind != "hang", one.stack.is_idle, IN_JOURNAL in one.path))
    failures = [*position.dumps, *others][:_MAX_DUMPS]
    try:
        dumps = [load(one.path) for one in failures]
    except DumpError:  # pruned since it was scanned
        return by_briefs
    found = explain_stall(dumps)
    if found.dump is dumps[0] and len(position.dumps) > 1 and not found.reason:
        found = explain_stall(dumps[len(position.dumps) - 1 :])  # only the frames show which child it waits for
    end = next(failure for failure, dump in zip(failures, dumps) if dump is found.dump)
    return StuckRank(end, found.where, found.reason, found.finding, found.steps, found.cycle_start)
