"""Decides whether a run hung, and which ranks the others were waiting for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from segvcatch.jobs.process_trees import ProcessTree
from segvcatch.jobs.stack_groups import Position, group_by_stack, position_of
from segvcatch.stack.stalls import shortest_stall


@dataclass
class Hang:
    positions: list[Position]
    culprits: list[Position]
    seconds: float | None  # None if nothing measured it
    is_cleaning_up: bool = False  # the culprits hang while they handle an exception


def find_hang(ranks: Sequence[ProcessTree], world_size: int) -> Hang | None:
    ranks = [tree for tree in ranks if tree.leader and not tree.leader.ended_well]
    timeouts = [tree.end for tree in ranks if tree.end and tree.end.reaction == "timeout"]
    since = min((one.time - one.raised.waited for one in timeouts if one.raised), default=None)
    positions = [position_of(tree, since) for tree in ranks]
    positions = [one for one in positions if not (timeouts and _failed_on_its_own(one, timeouts[0].time))]
    # The ranks whose own watcher or collective ran out of time.
    past_limit = [one for one in positions if one.dumps[0].kind == "hang" or one.dumps[0].reaction == "timeout"]
    if not (timeouts or past_limit or _all_stalled(positions)):
        return None
    culprits = _culprits(positions, past_limit, world_size)
    # Clean-up may wait in a collective of its own, so if every culprit does, any rank may be the one that failed.
    failing = _hung_in_clean_up(positions if all(map(_may_wait, culprits)) else culprits, positions)
    if not (timeouts or past_limit or any(one.innermost.timing for one in positions)):
        # Nothing timed the stall. It counts only if one rank is apart, and all others are in one collective.
        others = group_by_stack(one for one in positions if one not in culprits) if len(culprits) == 1 else []
        if not (len(others) == 1 and others[0][0].innermost.stack.collective):
            return None
    stalls = [stall for one in past_limit or positions if (stall := stall_of(one)) is not None]
    stalls += [one.raised.waited for one in timeouts if one.raised and one.raised.waited]
    return Hang(positions, failing or culprits, max(stalls, default=None), bool(failing))


def _failed_on_its_own(position: Position, time: float) -> bool:
    """Whether all that it left is a failure of its own, which need not be where it stood at `time`."""
    dump = position.dumps[0]
    was_stalled = dump.timing is not None and dump.last_progress <= time
    return dump.kind in ("crash", "exception") and not dump.is_victim and not was_stalled


def stall_of(position: Position) -> float | None:
    """How long no process of the tree had moved when it was last seen."""
    leader, dump = position.chain[0], position.dumps[0]
    final = dump if dump.resumed and leader.final.last_progress > dump.time else leader.final
    if not final.timing:
        return None
    working = [child.final for child in position.tree.living_children(leader) if not child.stall_dump().stack.is_idle]
    last_progress = max([final.last_progress, *(child.last_progress for child in working)])
    if dump.kind == "hang":  # the watcher has seen the whole tree stand still
        last_progress = min(last_progress, max(dump.last_progress, *(one.last_progress for one in position.dumps)))
    return max(final.time - last_progress, 0)


def _all_stalled(positions: Sequence[Position]) -> bool:
    """Whether every rank had stalled for far longer than a step when the job was ended or looked at."""
    ends = [end for one in positions if (end := one.chain[0].end)]
    kinds = {one.dumps[0].kind for one in positions}
    if not ("snapshot" in kinds or any(end.reaction == "signalled" or end.kind == "killed" for end in ends)):
        return False
    if all(one.innermost.stack.is_idle and not one.dumps[0].stack.joins_child for one in positions):
        return False  # a server with nothing to do
    aborted = any(end.kind == "crash" and end.reaction == "signalled" for end in ends)
    peers_wait = len(positions) > 1 and any(map(_may_wait, positions))

    def is_stalled(position: Position) -> bool:
        timing, stall = position.chain[0].final.timing, stall_of(position)
        if timing is None or stall is None:
            return aborted
        if position.dumps[0].kind == "killed" and peers_wait:
            stall += position.dumps[0].record_seconds / 2  # the record is that old, on average
        return stall >= shortest_stall(
            timing.step_ms, timing.longest_step_ms, aborted=aborted, killed=kinds == {"killed"}, peers_wait=peers_wait
        )

    return all(map(is_stalled, positions))


def _waits(position: Position) -> bool:
    dump = position.innermost
    return bool(dump.stack.collective) or dump.reaction in ("timeout", "lost_peer")


def _may_wait(position: Position) -> bool:
    return _waits(position) or position.innermost.stack.may_be_in_collective


def _culprits(positions: list[Position], past_limit: list[Position], world_size: int) -> list[Position]:
    outside = [one for one in positions if not _may_wait(one)]
    waiting = len(positions) - len(outside)
    if not outside:
        # If a rank left nothing, those that differ may just be waiting for it.
        return _few_that_differ(positions) if len(positions) >= world_size else []
    if waiting >= len(outside):
        return outside
    if not waiting and past_limit and 2 * len(past_limit) <= max(world_size, len(positions), 2):
        return past_limit
    if few := _few_that_differ(outside):
        return few
    is_surely_outside = all(one.innermost.stack.has_native_frames or len(one.dumps) > 1 for one in outside)
    if len(positions) == 1 or (is_surely_outside and any(map(_waits, positions))):
        return outside
    return []


def _few_that_differ(positions: list[Position]) -> list[Position]:
    *small, largest = group_by_stack(positions) or [[]]
    few = [one for group in small for one in group]
    return few if 2 * len(few) <= len(largest) else []


def _hung_in_clean_up(suspects: Sequence[Position], positions: Sequence[Position]) -> list[Position]:
    """Those that hang in the clean-up after an exception. One that is where the others are has got over its own."""

    def is_failing(position: Position) -> bool:
        raised = position.innermost.raised
        return bool(raised and raised.ends_the_program and not raised.reaction)

    def is_in_clean_up(position: Position) -> bool:
        return position.innermost.stack.collective in (None, "barrier", "destroy_process_group")

    usual = {tuple(one.innermost.stack.frames[-2:]) for one in positions if not is_failing(one)}
    failing = [one for one in suspects if is_failing(one) and tuple(one.innermost.stack.frames[-2:]) not in usual]
    return failing if usual or len(positions) == 1 else list(filter(is_in_clean_up, failing))
