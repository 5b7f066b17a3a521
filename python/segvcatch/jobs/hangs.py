"""Decides whether a run hung, and which ranks the others were waiting for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from segvcatch.jobs.process_trees import ProcessTree
from segvcatch.jobs.stack_comparison import compare_stacks
from segvcatch.jobs.stack_groups import Position, group_by_stack, last_progress, position_of
from segvcatch.jobs.wait_graph import RankWaits, follow_waits
from segvcatch.stack.stalls import shortest_stall

_MOST_FLAGS = 16  # a reduction of more elements is taken for one of gradients


@dataclass
class Hang:
    positions: list[Position]
    waits: RankWaits
    seconds: float | None  # None if nothing measured it
    cleaning_up: list[Position]  # those that hang while they handle an exception

    @property
    def culprits(self) -> list[Position]:
        return self.cleaning_up or self.waits.culprits


def find_hang(ranks: Sequence[ProcessTree], finished: Sequence[ProcessTree], world_size: int) -> Hang | None:
    """`finished` are the ranks that exited with 0."""
    ranks = [tree for tree in ranks if tree.leader and not tree.leader.ended_well]
    timeouts = [tree.end for tree in ranks if tree.end and tree.end.reaction == "timeout"]
    since = min((one.time - one.waited for one in timeouts if one.waited), default=None)
    positions = [position_of(tree, since) for tree in ranks]
    positions = [one for one in positions if not (timeouts and _failed_on_its_own(one, timeouts[0].time))]
    # The ranks whose own recorder or collective ran out of time.
    past_limit = [one for one in positions if one.dumps[0].kind == "hang" or one.dumps[0].reaction == "timeout"]
    if not (timeouts or (past_limit and not _wait_for_work(past_limit, positions)) or _all_stalled(positions)):
        return None
    recorded = follow_waits(positions, list(map(position_of, finished)))
    waits = recorded or compare_stacks(positions, past_limit, world_size - len(finished))
    culprits = [one for one in waits.culprits if not one.tree.is_finished]
    # Clean-up may wait in a collective of its own, so if every culprit does, any rank may be the one that failed.
    are_apart = any(not (one.is_in_collective if waits.kind == "late" else one.may_wait) for one in culprits)
    failing = _hung_in_clean_up(culprits if are_apart else positions, positions)
    if not (recorded or timeouts or past_limit or any(one.innermost.timing for one in positions)):
        # Nothing timed the stall. It counts only if one rank is apart, and all others are in one collective.
        others = group_by_stack(one for one in positions if one not in culprits) if len(culprits) == 1 else []
        if not (len(others) == 1 and others[0][0].innermost.stack.collective):
            return None
    stalls = [stall for one in past_limit or positions if (stall := stall_of(one)) is not None]
    stalls += [one.waited for one in timeouts if one.waited]
    stalls = stalls or [one.seconds for one in (recorded.calls if recorded else ())]
    return Hang(positions, waits, max(stalls, default=None), failing)


def _failed_on_its_own(position: Position, time: float) -> bool:
    """Whether all that it left is a failure of its own, which need not be where it stood at `time`."""
    dump = position.dumps[0]
    was_stalled = dump.timing is not None and dump.last_progress <= time
    return dump.kind in ("crash", "exception", "exited") and not dump.is_victim and not was_stalled


def stall_of(position: Position) -> float | None:
    """How long no process of the tree had moved when it was last seen."""
    leader, dump = position.chain[0], position.dumps[0]
    final = dump if dump.resumed and leader.final.last_progress > dump.time else leader.final
    if not final.timing:
        return None
    moved = last_progress(position.tree, leader, final)
    if dump.kind == "hang":  # the recorder has seen the whole tree stand still
        moved = min(moved, max(one.last_progress for one in position.dumps))
    return max(final.time - moved, 0)


def _wait_for_work(past_limit: Sequence[Position], positions: Sequence[Position]) -> bool:
    """Whether those only wait for a rank that works or serves, and that their recorder could not see."""
    if not all(one.may_wait for one in past_limit):
        return False
    since = max(one.dumps[0].time for one in past_limit)
    others = (one for one in positions if one.dumps[0].kind != "hang" and not (one.is_in_collective or one.awaited))
    finals = [(one, one.chain[0].final) for one in others]
    has_moved = any(last_progress(one.tree, one.chain[0], final) > since for one, final in finals)
    return has_moved or _is_server([one for one, _ in finals], past_limit)


def _is_server(suspects: Sequence[Position], waiters: Sequence[Position]) -> bool:
    """A rank that waits for input in the middle of a training step, as at a prompt, is stuck."""
    return any(map(serves, suspects)) and not any(map(_awaits_gradients, waiters))


def _awaits_gradients(position: Position) -> bool:
    """The other ranks of a server wait in a broadcast, a barrier or a transfer, or reduce a flag."""
    first = position.awaited[0] if position.awaited else None
    return bool(first and "reduce" in first.operation and math.prod(first.call.shape or ()) > _MOST_FLAGS)


def serves(position: Position) -> bool:
    """It is an idle server, or only looks after some."""
    if any(dump.stack.is_serving for dump in position.dumps):
        return True
    if not position.tree.children or position.may_wait:
        return False
    stacks = [child.stall_dump().stack for child in position.tree.living_children(position.chain[0])]
    return any(stack.is_serving for stack in stacks) and all(stack.is_idle for stack in stacks)


def _all_stalled(positions: Sequence[Position]) -> bool:
    """Whether every rank had stalled for far longer than a step when the job was ended or looked at."""
    ends = [end for one in positions if (end := one.chain[0].end)]
    kinds = {one.dumps[0].kind for one in positions}
    signals = {end.signal for end in ends if end.reaction == "signalled"}
    if not ("snapshot" in kinds or signals or any(end.kind == "killed" for end in ends)):
        return False
    if all(one.innermost.stack.is_idle and not one.dumps[0].stack.joins_child for one in positions):
        return False
    if all(one.tree.is_launcher for one in positions) or _is_server(positions, positions):
        return False
    signal = "SIGKILL" if kinds == {"killed"} else next((one for one in ("SIGABRT", "SIGINT") if one in signals), "")
    peers_wait = len(positions) > 1 and any(one.may_wait for one in positions)
    timed = [one for one in positions if not (peers_wait and _is_retrying(one))]
    return all(is_stalled(one, signal, peers_wait) for one in timed)


def _is_retrying(position: Position) -> bool:
    """It sleeps in an exception's handler. The count of its attempts passes for progress."""
    dump = position.innermost
    return bool(dump.raised) and dump.stack.activity == "sleeping" and not position.may_wait


def is_stalled(position: Position, signal: str, peers_wait: bool) -> bool:
    """Whether it had stood still for far longer than a step when it got that signal."""
    timing, stall = position.chain[0].final.timing, stall_of(position)
    if timing is None or stall is None:
        return signal == "SIGABRT"
    if position.dumps[0].is_lost and peers_wait:
        stall += position.dumps[0].record_seconds / 2  # its last state is that old, on average
    if position.dumps[0].fell_silent and peers_wait:
        stall += position.dumps[0].silence
    return stall >= shortest_stall(timing.step_ms, timing.longest_step_ms, signal, peers_wait=peers_wait)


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
