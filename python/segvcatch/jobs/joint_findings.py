"""The findings of a hang that no single dump shows."""

from __future__ import annotations

from collections.abc import Iterable

from segvcatch.diagnosis.distributed import collective_mismatch
from segvcatch.diagnosis.stall import deadlock
from segvcatch.format.errors import DumpError
from segvcatch.format.model import Dump, Finding
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.hangs import Hang
from segvcatch.jobs.stack_groups import group_by_stack
from segvcatch.store.reading import load

MAX_DUMPS = 16  # each is read again, and whole


def joint_findings(hang: Hang, has_all_ranks: bool) -> list[Finding]:
    try:
        found = [_mismatch(hang) if has_all_ranks else None, _cycle(hang)]
    except DumpError:  # pruned since it was scanned
        return []
    return [finding for finding in found if finding]


def _read(failures: Iterable[Failure]) -> list[Dump]:
    return [load(one.path) for one in failures]


def _mismatch(hang: Hang) -> Finding | None:
    groups = group_by_stack(hang.positions)
    if not (1 < len(groups) <= MAX_DUMPS and all(group[0].innermost.stack.collective for group in groups)):
        return None
    dumps = _read(group[0].innermost for group in groups)
    ranks = [[one.tree.rank for one in group if one.tree.rank is not None] for group in groups]
    return collective_mismatch.across_ranks(dumps, {dump.id: numbers for dump, numbers in zip(dumps, ranks)})


def _cycle(hang: Hang) -> Finding | None:
    """Among the culprit's processes, or among all if there is no culprit."""
    dumps = [member.stall_dump() for one in hang.culprits[:1] or hang.positions for member in one.tree.members]
    dumps = [dump for dump in dumps if dump.kind == "hang"]
    is_readable = 1 < len(dumps) <= MAX_DUMPS and len({dump.host for dump in dumps}) == 1
    return deadlock.across_processes(_read(dumps)) if is_readable else None
