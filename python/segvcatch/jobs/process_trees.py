"""Sorts dumps by process, and processes into trees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from segvcatch.jobs.failures import Failure

# A process that makes progress for longer than this after SIGTERM is not saving a checkpoint, but has gone on.
GRACE_SECONDS = 300
# Progress is sampled once a second, and a parent takes a moment to reach the wait for a child that has died.
NOTICE_SECONDS = 2
# A child's death explains its parent's failure for this long, where nothing else links or separates the two.
LINK_SECONDS = 60
_ENDINGS = ("crash", "exception", "terminated", "killed")
# The dumps that show best where a process stood. A record has no native frames.
_KINDS_BY_DETAIL = ("hang", "snapshot", "terminated", "crash", "exception", "killed")
_PREEMPTION = re.compile(r"(?i)signal|sigterm|preempt|terminat")


class ProcessHistory:
    """The dumps of one process, oldest first."""

    def __init__(self, dumps: list[Failure]) -> None:
        self.dumps = dumps
        self.last = dumps[-1]
        # The dump that knows its rank best. Only those taken while its process group exists have that group's rank.
        self.rank_dump = max(reversed(dumps), key=lambda one: one.lineage.has_stated_rank)
        self.is_alive = any(one.is_alive for one in dumps)
        endings = [one for one in dumps if one.kind in _ENDINGS and not one.is_alive and not self._went_on_after(one)]
        # A record is renewed until the process is gone, so every other dump was taken before the kill.
        self.end = min(endings, key=lambda one: one.kind == "killed", default=None)

    def _went_on_after(self, dump: Failure) -> bool:
        if not (dump.kind == "terminated" and dump.has_handler):
            return False
        last = self.last
        is_bug = last.kind == "crash" or (
            last.kind == "exception"
            and not (last.raised and _PREEMPTION.search(last.raised.type + last.raised.message))
        )
        has_new_trouble = (is_bug and not last.is_victim) or last.kind == "hang"
        return last.last_progress > dump.time + (1 if self.is_alive or has_new_trouble else GRACE_SECONDS)

    @property
    def ended_well(self) -> bool:
        """It left only snapshots, and hangs that it got over."""
        return not (self.end or self.is_alive or any(one.kind == "hang" and not one.resumed for one in self.dumps))

    @property
    def final(self) -> Failure:
        """The last dump before the process began to go down."""
        if self.end and self.end.kind != "killed":
            return self.end
        return next((one for one in reversed(self.dumps) if not one.resumed), self.last)

    def stall_dump(self, since: float | None = None) -> Failure:
        """The dump that best shows where it stood in its last stall, or in one that it was in after `since`."""
        final = self.final
        if len(self.dumps) == 1:
            return final

        def is_current(one: Failure) -> bool:
            if one.kind == "hang":
                return not one.resumed or (since is not None and one.time >= since)
            if one.kind == "snapshot":  # the program's own call shows only that it was running
                return final.last_progress <= one.time and bool(one.timing and one.timing.stalled >= 1)
            return False

        dumps = [one for one in self.dumps if one.time <= final.time and is_current(one)]
        return min([*reversed(dumps), final], key=lambda one: _detail_order(one.kind))


def _detail_order(kind: str) -> int:
    return _KINDS_BY_DETAIL.index(kind) if kind in _KINDS_BY_DETAIL else len(_KINDS_BY_DETAIL)


class ProcessTree:
    """A rank or a root, which is the leader, with the children that work for it."""

    def __init__(self, key: str, members: list[ProcessHistory]) -> None:
        self.key = key
        self.leader = next((one for one in members if one.last.lineage.process == key), None)
        self.children = [one for one in members if one is not self.leader]
        self.members = members
        self.rank_dump = (self.leader or max(members, key=lambda one: one.rank_dump.lineage.has_stated_rank)).rank_dump
        has_stated_rank = self.rank_dump.lineage.has_stated_rank
        self.is_launcher = bool(self.leader and self.leader.last.stack.is_launcher and not has_stated_rank)

    @property
    def rank(self) -> int | None:
        """A launcher may have a scheduler's number for its task, which is not a rank of the job."""
        return None if self.is_launcher else self.rank_dump.rank

    @property
    def dumps(self) -> list[Failure]:
        return [dump for member in self.members for dump in member.dumps]

    def note_rank_below(self, other: ProcessTree) -> None:
        """Under Lightning, rank 0 starts the other ranks. Whatever else starts a rank is a launcher."""
        own, below = self.rank_dump, other.rank_dump
        is_peer = own.world_size == below.world_size and own.rank not in (None, below.rank)
        self.is_launcher = self.is_launcher or not (own.lineage.has_stated_rank or is_peer)

    @cached_property
    def dead_children(self) -> list[Failure]:
        """The latest first."""
        ends = (child.end for child in self.children if child.end and not child.last.stack.is_service)
        return sorted(ends, key=Failure.order, reverse=True)

    @cached_property
    def end(self) -> Failure | None:
        """What ended the tree, or stopped it for good: the leader's failure, or that of a child it needed."""
        if self.leader is None:
            # A DataLoader raises when its worker dies, and without a watcher that leaves no dump.
            workers = [one for one in self.dead_children if one.is_loader_worker and not one.lineage.is_watched]
            return workers[-1] if workers else None
        return self._fatal_child(self.leader) or self.leader.end

    def _fatal_child(self, leader: ProcessHistory) -> Failure | None:
        final, dump = leader.final, leader.stall_dump()
        if final.reaction == "child_died":
            before = [one for one in self.dead_children if one.time <= final.time and not one.sent_by_launcher]
            message = final.raised.message if final.raised else ""
            if named := re.search(r"\(pid(?:\(s\))? ([\d, ]+)\)", message):
                return next((one for one in reversed(before) if str(one.pid) in named[1].split(", ")), None)
            recent = [one for one in before if one.ended_by >= final.time - LINK_SECONDS]
            # The parent kills the other workers when it has lost one.
            return next((one for one in recent if one.kind != "killed"), recent[-1] if recent else None)
        is_stopped = (dump.kind == "hang" and not dump.resumed) or (
            leader.end and (final.reaction == "signalled" or final.kind == "killed")
        )
        is_stuck = is_stopped and dump.stack.waits_for_child and not self.stuck_children(leader)
        for child in self.dead_children:
            # The threads of a pool go on moving while its other workers finish their tasks.
            slack = NOTICE_SECONDS if final.timing and final.timing.by_calls else LINK_SECONDS
            if child.is_victim or child.ended_by > final.time or final.last_progress > child.ended_by + slack:
                continue
            is_recent = final.time <= child.ended_by + LINK_SECONDS
            if is_stuck or (child.is_loader_worker and not child.lineage.is_watched and is_recent):
                return child
        return None

    def living_children(self, parent: ProcessHistory) -> list[ProcessHistory]:
        """The descendants of `parent` that were there when it was looked at."""
        seen_at, key = parent.stall_dump().time, parent.last.lineage.process

        def was_there(child: ProcessHistory) -> bool:
            if child.end is None:
                return not child.ended_well
            if child.end.kind == "killed":
                return child.end.ended_by >= parent.final.time
            return child.end.time > seen_at - (NOTICE_SECONDS if child.end.is_victim else 0)

        below = (child for child in self.children if key in child.last.lineage.ancestors)
        return [child for child in below if not child.last.stack.is_service and was_there(child)]

    def stuck_children(self, parent: ProcessHistory) -> list[ProcessHistory]:
        """The children that `parent` may be waiting for."""
        stack, living = parent.stall_dump().stack, self.living_children(parent)
        if awaited := [child for child in living if child.last.pid == stack.awaited_pid]:
            return awaited
        if not stack.waits_for_child:
            return []
        working = [child for child in living if not child.stall_dump().stack.is_idle]
        return working or (living if stack.joins_child else [])


def process_trees(failures: Iterable[Failure]) -> list[ProcessTree]:
    by_process: dict[str, list[Failure]] = {}
    for failure in sorted(failures, key=Failure.order):
        by_process.setdefault(failure.lineage.process, []).append(failure)
    histories = {key: ProcessHistory(dumps) for key, dumps in by_process.items()}
    rank_dumps = {key: history.rank_dump for key, history in histories.items()}

    leaders: dict[str, str] = {}
    members: dict[str, list[ProcessHistory]] = {}
    for key, dump in sorted(rank_dumps.items(), key=lambda item: len(item[1].lineage.ancestors)):  # parents first
        ancestor = _ancestor_it_works_for(dump, rank_dumps)
        leaders[key] = leaders.get(ancestor, ancestor) if ancestor else dump.lineage.leader
        members.setdefault(leaders[key], []).append(histories[key])
    trees = {key: ProcessTree(key, found) for key, found in members.items()}
    for tree in trees.values():
        for key in tree.rank_dump.lineage.ancestors if tree.rank_dump.rank is not None else ():
            if (above := trees.get(key)) and above is not tree:
                above.note_rank_below(tree)
    return list(trees.values())


def _ancestor_it_works_for(dump: Failure, rank_dumps: Mapping[str, Failure]) -> str | None:
    """By the ancestors' dumps, which may know more than its own: it may be the worker of a rank that was spawned."""
    own = dump.lineage
    is_leader = own.leader == own.process
    if is_leader and own.is_watched:
        return None
    for key in own.ancestors:
        if above := rank_dumps.get(key):
            if own.has_stated_rank and not above.lineage.has_stated_rank:
                return None
            if is_leader and (above.rank is None or dump.rank not in (None, above.rank)):
                return None
            if key in (own.leader, above.lineage.leader) or above.lineage.has_stated_rank:
                return key
        if key == own.leader:
            return None
    return None
