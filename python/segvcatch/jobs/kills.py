"""Looks across a run for evidence that a kill was for lack of memory, and for the process that grew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.memory_use import MemoryUse
from segvcatch.jobs.process_trees import LINK_SECONDS, ProcessTree


@dataclass
class MemoryEvidence:
    ran_out: bool
    largest_growth: Failure | None = None  # the process on a killed one's host that grew far more than any other
    grew_in_stall: bool = False  # it did, or any process if none grew most


def memory_evidence(trees: Sequence[ProcessTree], killed: Sequence[ProcessTree]) -> MemoryEvidence:
    kills = {tree.end.host: tree.end for tree in killed if tree.end}
    neighbours = [member for tree in trees for member in tree.members if member.last.host in kills]
    ran_out = any(tree.end and tree.end.oom_kill for tree in killed)
    latest: list[tuple[MemoryUse, Failure]] = []
    for member in neighbours:
        kill = kills[member.last.host]
        near = [one for one in member.dumps if one.memory and one.ended_by >= kill.moment - LINK_SECONDS]
        ran_out = ran_out or (kill.oom_kill is None and any(_shows_shortage(one, kill) for one in near))
        near = [one for one in near if not one.exit] or near  # an exit frees memory
        latest += [(one.memory, one) for one in near[-1:] if one.memory and one.memory.grown_bytes]
    latest.sort(key=lambda pair: pair[0].grown_bytes, reverse=True)
    # Ranks that load the same model grow alike, and none of them is to blame for that.
    if not latest or (len(latest) > 1 and latest[0][0].grown_bytes < 2 * latest[1][0].grown_bytes):
        return MemoryEvidence(ran_out, grew_in_stall=any(memory.grew_in_stall for memory, _ in latest))
    memory, largest_growth = latest[0]
    return MemoryEvidence(ran_out, largest_growth, memory.grew_in_stall)


def _shows_shortage(dump: Failure, kill: Failure) -> bool:
    if not (memory := dump.memory):
        return False
    if memory.is_exhausted:
        return True
    # The count must have risen since the killed process last read it: an earlier kill was another process's.
    if not (kill.memory and kill.memory.limit == memory.limit and dump.time > kill.time):
        return False
    counts_before = [count for count in (kill.memory.oom_kills, memory.earlier_oom_kills) if count is not None]
    return bool(counts_before) and (memory.oom_kills or 0) > max(counts_before)
