"""Sorts dumps by process, and processes into trees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.histories import ProcessHistory

# Progress is sampled once a second, and a parent takes a moment to reach the wait for a child that has died.
NOTICE_SECONDS = 2
# A parent that lives for longer than this after a child's end has gone on, unless it then reports that end.
AT_ONCE_SECONDS = 1
# A child's death explains its parent's failure for this long, where the parent reports one or waits for one.
LINK_SECONDS = 60
# A recorder may see a kill this much later than the parent does.
_LAG_SECONDS = 0.1
_CLOSED_LINE = ("EOFError", "ConnectionResetError", "ConnectionRefusedError", "BrokenPipeError", "FileNotFoundError")


class ProcessTree:
    """A rank or a root, which is the leader, with the children that work for it."""

    def __init__(self, key: str, members: list[ProcessHistory]) -> None:
        self.key = key
        self.leader = next((one for one in members if one.last.lineage.process == key), None)
        self.children = [one for one in members if one is not self.leader]
        self.members = members
        self.rank_dump = (self.leader or max(members, key=lambda one: one.rank_dump.lineage.has_stated_rank)).rank_dump
        has_stated_rank = self.rank_dump.lineage.has_stated_rank
        self.is_launcher = bool(self.leader and self.leader.is_launcher and not has_stated_rank)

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

    @property
    def is_finished(self) -> bool:
        """Its leader exited with 0."""
        return self.leader is not None and self.leader.status == 0

    @property
    def is_alive(self) -> bool:
        return self.leader is not None and self.leader.is_alive

    def history_of(self, dump: Failure) -> ProcessHistory:
        return next(one for one in self.members if one.last.lineage.process == dump.lineage.process)

    @cached_property
    def _dead(self) -> list[tuple[Failure, ProcessHistory]]:
        """The children that failed, each after its failure, the latest first."""
        pairs = [(child.end, child) for child in self.children if child.end and not child.is_service]
        return sorted(pairs, key=lambda pair: pair[0].order(), reverse=True)

    @property
    def dead_children(self) -> list[Failure]:
        """The latest first."""
        return [end for end, _ in self._dead]

    @cached_property
    def end(self) -> Failure | None:
        """What ended the tree, or stopped it for good: the leader's failure, or that of a child it needed."""
        if self.leader is None:
            # A DataLoader raises when its worker dies, and without watching that leaves no dump.
            workers = [one for one in self.dead_children if one.is_loader_worker and not one.lineage.is_watched]
            return workers[-1] if workers else None
        return self.fatal_chain[-1].end

    @cached_property
    def fatal_chain(self) -> list[ProcessHistory]:
        """The leader, the child whose failure ended it, and so on."""
        chain = [self.leader] if self.leader else []
        while chain and self._dead and not chain[-1].ended_well:
            key = chain[-1].last.lineage.process
            dead = [pair for pair in self._dead if pair[1] not in chain]
            dead = [pair for pair in dead if len(chain) == 1 or key in pair[0].lineage.ancestors]
            if not (child := self._fatal_child(chain[-1], dead)):
                break
            chain.append(child)
        return chain

    def survived_children(self) -> list[ProcessHistory]:
        """Those that failed, after which the leader went on."""
        if not (leader := self.leader):
            return []
        dead = (child for _, child in self._dead if child not in self.fatal_chain)
        if leader.ended_well:
            return list(dead)
        margin = AT_ONCE_SECONDS if leader.is_alive and not leader.end else 0
        return [child for child in dead if child.gone_by + margin < leader.final.moment]

    def _fatal_child(self, parent: ProcessHistory, dead: list[tuple[Failure, ProcessHistory]]) -> ProcessHistory | None:
        final, dump = parent.final, parent.stall_dump()
        if final is parent.end and final.cause in ("exception", "exited") and final.reaction in (None, "child_died"):
            behind = _child_behind(final, [pair for pair in dead if not pair[0].sent_by_launcher])
            if behind or final.reaction:
                return behind
        is_stopped = (dump.kind == "hang" and not dump.resumed) or (
            parent.end and (final.reaction == "signalled" or final.kind == "killed")
        )
        is_stuck = is_stopped and dump.stack.waits_for_child and not self.stuck_children(parent)
        for end, child in dead:
            # The threads of a pool go on moving while its other workers finish their tasks.
            slack = NOTICE_SECONDS if final.timing and final.timing.by_calls else LINK_SECONDS
            is_ordered = end.is_victim and (end.sent_by_launcher or end.reaction != "signalled")
            is_with_parent = end.ended_by > final.time - (NOTICE_SECONDS if end.is_victim or end.end_time else 0)
            if is_ordered or is_with_parent or final.last_progress > end.ended_by + slack:
                continue
            is_recent = final.time <= end.ended_by + LINK_SECONDS
            if is_stuck or (end.is_loader_worker and not (end.lineage.is_watched or end.is_victim) and is_recent):
                return child
        return None

    def living_children(self, parent: ProcessHistory) -> list[ProcessHistory]:
        """The descendants of `parent` that were there when it was looked at."""
        seen_at, key = parent.stall_dump().time, parent.last.lineage.process

        def was_there(child: ProcessHistory) -> bool:
            if child.end is None:
                return not child.ended_well
            if child.end.kind == "killed":
                return child.end.ended_by >= parent.final.time - (0 if child.end.is_lost else NOTICE_SECONDS)
            return child.end.time > seen_at - (NOTICE_SECONDS if child.end.is_victim else 0)

        below = (child for child in self.children if key in child.last.lineage.ancestors)
        return [child for child in below if not child.is_service and was_there(child)]

    def stuck_children(self, parent: ProcessHistory) -> list[ProcessHistory]:
        """The children that `parent` may be waiting for."""
        stack, living = parent.stall_dump().stack, self.living_children(parent)
        if awaited := [child for child in living if child.last.pid == stack.awaited_pid]:
            return awaited
        if not stack.waits_for_child:
            return []
        working = [child for child in living if not child.stall_dump().stack.is_idle]
        return working or (living if stack.joins_child else [])


def _child_behind(failure: Failure, dead: list[tuple[Failure, ProcessHistory]]) -> ProcessHistory | None:
    """The child whose death led to its parent's exception or exit. A parent that expected that death has gone on."""
    raised = failure.raised
    before = [pair for pair in dead if pair[0].moment <= failure.time + (AT_ONCE_SECONDS if raised else _LAG_SECONDS)]
    just_before = [(end, child) for end, child in before if child.gone_by >= failure.time - AT_ONCE_SECONDS]
    if not raised:
        return max((child for _, child in just_before), key=lambda child: child.gone_by, default=None)
    if raised.reaction != "child_died":
        # It was reading from the child, whose end of the line then closed.
        is_cut_off = raised.type.endswith(_CLOSED_LINE) and failure.stack.waits_for_child
        before = [pair for pair in just_before if is_cut_off or pair[0].is_loader_worker]
    elif named := re.search(r"\(pid(?:\(s\))? ([\d, ]+)\)", raised.message):
        return next((child for end, child in reversed(before) if str(end.pid) in named[1].split(", ")), None)
    elif raised.type.endswith("CalledProcessError"):  # it comes at once, and may be of a program that is no Python
        before = just_before
    recent = [pair for pair in before if pair[1].gone_by >= failure.time - LINK_SECONDS]
    # The parent kills the other workers when it has lost one.
    return next((child for end, child in recent if end.kind != "killed"), recent[-1][1] if recent else None)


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
        # One that failed before it reached its recorder does not know which of its ancestors are watched.
        known = (rank_dumps[key] for key in own.ancestors if key in rank_dumps and dump.rank is None)
        return next((one.lineage.process for one in known if one.run_id and dump.run_id in (None, one.run_id)), None)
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
