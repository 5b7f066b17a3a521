"""Who waits for whom among the ranks of a job.

A rank waits in a call, and the call for the ranks that have not made it. The culprits are where those edges end. Within
a rank, `position_of` follows them on to its children, and `explain_stall` to threads, tasks, locks and pipes.
"""

from __future__ import annotations

import graphlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from segvcatch.format.collectives import Collective
from segvcatch.jobs.awaited import Awaited, Source
from segvcatch.jobs.file_waits import past_files
from segvcatch.jobs.membership import GroupKey, Membership
from segvcatch.jobs.stack_groups import Position
from segvcatch.stack.collectives import UNNAMED
from segvcatch.stack.process_groups import operation_of

Kind = Literal[
    "late",  # the culprits have not made a call that others wait in
    "not_started",  # they have, and their GPUs have not got to it
    "alone",  # the culprits made a call that the many others went past
    "mismatch",  # the members of a group made different calls at the same point
    "groups_differ",  # every rank is in new_group, and some have called that more often than others
    "cycle",  # each call waits for a rank that waits in the next
    "held_lock",  # a rank holds a file's lock during a call, and the ranks that the call lacks wait for that lock
    "all_issued",  # no member is missing from the call, and yet it does not complete
    "open_end",  # the call lacks ranks that wait themselves, and nothing says for whom
    "incomplete",  # the call lacks only ranks of which nothing is known
    "comparison",  # no edge is known, so the culprits are those whose stacks differ
]
RENDEZVOUS, NEW_GROUP = "init_process_group", "new_group"
# Every member gives these a tensor of the same size.
_SAME_SIZE = ("all_reduce", "broadcast", "reduce", "all_gather", "all_gather_into_tensor", "reduce_scatter_tensor")
# These leave nothing in the flight recorder, and every rank must make them.
_NEEDS_ALL = re.compile(r"_group$|monitored_barrier")
# Whoever made a call after this share of the others' time-out came too late. Clocks differ by far less.
_TOO_LATE_SHARE = 0.9


@dataclass(eq=False)
class SharedCall:
    """A call that some ranks wait in."""

    source: Source
    call: Collective
    group: str | None = None
    since: float = math.inf
    waiters: list[Position] = field(default_factory=list)
    missing: list[Position] = field(default_factory=list)  # the members that have not made it, or not in time
    too_late: list[Position] = field(default_factory=list)  # those of them that came after the others gave up
    unknown: list[int] = field(default_factory=list)  # those of which nothing says whether they have
    size: int = 0  # how many members it needs

    @property
    def operation(self) -> str:
        return operation_of(self.call)

    @property
    def seconds(self) -> float:
        """For how long it had been waited for when its waiters were last seen."""
        return max(max(one.chain[0].final.time for one in self.waiters) - self.since, 0)


@dataclass
class RankWaits:
    kind: Kind
    culprits: list[Position]
    # Those that `kind` is about: the calls that the culprits are missing from, the sides of a mismatch, or the cycle.
    calls: list[SharedCall] = field(default_factory=list)
    holder: Position | None = None  # of a "held_lock"
    all_calls: list[SharedCall] = field(default_factory=list)  # that any rank waits in, the oldest first


def follow_waits(positions: Sequence[Position], finished: Sequence[Position] = ()) -> RankWaits | None:
    """None if no recorded fact says what the ranks wait for. `finished` are the ranks that exited with 0."""
    graph = _Graph(positions, finished)
    waits = graph.mismatch() or graph.late_ranks() or graph.cycle() or graph.dead_end() or _skipped_group(positions)
    return waits and replace(waits, all_calls=graph.calls)


def find_mismatch(positions: Sequence[Position]) -> RankWaits | None:
    return _Graph(positions, ()).mismatch()


def few_of(sides: Sequence[Sequence[Position]]) -> list[Position]:
    """Those outside the largest side, if they are at most half as many."""
    *small, largest = sorted(sides, key=len) or [[]]
    few = [one for side in small for one in side]
    return few if 2 * len(few) <= len(largest) else []


class _Graph:
    def __init__(self, positions: Sequence[Position], finished: Sequence[Position]) -> None:
        self.positions = positions
        self.members = Membership([*positions, *finished])
        self.calls_of: dict[Position, list[SharedCall]] = {}  # oldest first
        self._finished = set(finished)
        self._keys: dict[SharedCall, tuple[GroupKey, str | None]] = {}
        calls = [*self._collectives(), *self._transfers(), *self._rendezvous(), *self._barriers()]
        self.calls = sorted(calls, key=lambda one: one.since)
        for shared in self.calls:
            for waiter in shared.waiters:
                self.calls_of.setdefault(waiter, []).append(shared)

    def _collectives(self) -> Iterator[SharedCall]:
        found: dict[tuple[GroupKey, str | None, int], dict[Position, Awaited]] = {}
        for position in self.positions:
            for one in position.awaited:
                if one.group and not one.call.point_to_point:
                    call = self.members.key_of(one.group), one.group.backend, one.call.sequence
                    found.setdefault(call, {})[position] = one
        for (key, backend, sequence), waits in found.items():
            first = min(waits.values(), key=lambda one: one.issued_at)
            shared = SharedCall(first.source, first.call, key[0], first.issued_at)
            self._keys[shared] = key, backend
            waited = min((one.dumps[0].waited for one in waits if one.dumps[0].waited), default=math.inf)
            too_late = first.issued_at + _TOO_LATE_SHARE * waited
            shared.waiters = [position for position, one in waits.items() if one.issued_at <= too_late]
            shared.too_late = [position for position, one in waits.items() if one.issued_at > too_late]
            shared.missing = list(shared.too_late)
            self._add_absent(shared, key, backend, sequence, waits)
            if shared.missing or shared.unknown or any(one.is_sure for one in waits.values()):
                yield shared

    def _add_absent(
        self, shared: SharedCall, key: GroupKey, backend: str | None, sequence: int, present: Iterable[Position]
    ) -> None:
        ranks, present = self.members.ranks_of(key), set(present)
        shared.size, fewest = len(ranks), sequence - 1
        for rank in ranks:
            if (member := self.members.by_rank.get(rank)) in present:
                continue
            if member and (issued := self.members.issued(member, key, backend)) is not None:
                if issued < sequence:
                    shared.missing.append(member)
                    fewest = min(fewest, issued)
            elif member and (member in self._finished or not member.may_wait):
                shared.missing.append(member)
            else:
                shared.unknown.append(rank)
        # A rank that has failed no longer shows which of its last calls was the first to go unanswered.
        calls = self.members.calls(shared.waiters[0], key, backend) if shared.call.finished else []
        shared.call = next((one for one in calls if one.sequence == fewest + 1), shared.call)

    def _transfers(self) -> Iterator[SharedCall]:
        transfers = [
            (position, one, self.members.peer_of(one))
            for position in self.positions
            for one in position.awaited
            if one.call.point_to_point and one.peer is not None
        ]
        made = {(position.tree.rank, one.operation, peer) for position, one, peer in transfers}
        for position, one, peer in transfers:
            if peer is None:
                continue
            shared = SharedCall(one.source, one.call, one.group_name, one.issued_at, [position], size=2)
            if (peer, "recv" if one.operation == "send" else "send", position.tree.rank) not in made:
                member = self.members.by_rank.get(peer)
                shared.missing, shared.unknown = ([member], []) if member else ([], [peer])
            yield shared

    def _rendezvous(self) -> Iterator[SharedCall]:
        facts = {one: one.dumps[0].distributed for one in self.positions if one.is_in_collective}
        sizes = {one: own.rendezvous_size for one, own in facts.items() if own and own.rendezvous_size is not None}
        if not sizes:
            return
        since = min(min(one.dumps[0].last_progress, one.dumps[0].time - one.dumps[0].waited) for one in sizes)
        shared = SharedCall("arguments", Collective(operation=RENDEZVOUS), None, since, list(sizes))
        shared.size = max(size or one.dumps[0].world_size or 0 for one, size in sizes.items())
        shared.missing = [one for one in self.members.by_rank.values() if not one.dumps[0].distributed]
        shared.unknown = [rank for rank in self.members.world(shared.size) if rank not in self.members.by_rank]
        yield shared

    def _barriers(self) -> Iterator[SharedCall]:
        """A monitored barrier's time-out names the ranks that did not come."""
        ends = (one.dumps[0] for one in self.positions)
        if first := next((end for end in ends if end.reaction == "timeout" and end.failed_ranks), None):
            name = first.stack.collective or UNNAMED
            missing = list(filter(None, map(self.members.by_rank.get, first.failed_ranks)))
            waiters = [one for one in self.positions if one.dumps[0] is first or one.innermost.stack.collective == name]
            unknown = [rank for rank in first.failed_ranks if rank not in self.members.by_rank]
            yield SharedCall(
                "timeout",
                Collective(operation=name),
                None,
                first.time - first.waited,
                waiters,
                missing,
                unknown=unknown,
            )

    def mismatch(self) -> RankWaits | None:
        for key, backend in dict.fromkeys(self._keys[one] for one in self.calls if one in self._keys):
            sides: dict[int, dict[object, SharedCall]] = {}
            members = filter(None, map(self.members.by_rank.get, self.members.ranks_of(key)))
            for member in members:
                told = [one for one in member.awaited if one.source == "timeout" and one.group]
                told = [one for one in told if one.group and self.members.key_of(one.group) == key]
                calls = [one.call for one in told] or self.members.calls(member, key, backend)
                for call in {call.sequence: call for call in reversed(calls) if not call.point_to_point}.values():
                    blank = SharedCall("timeout" if told else "recorder", call, key[0])
                    side = sides.setdefault(call.sequence, {}).setdefault(_signature(call), blank)
                    side.since = min(
                        side.since, member.awaited[0].issued_at if told else member.dumps[0].issued_at(call)
                    )
                    side.waiters.append(member)
            for sequence in sorted(sides):
                if sequence and len(calls_made := list(sides[sequence].values())) > 1:
                    calls_made.sort(key=lambda one: len(one.waiters))
                    return RankWaits("mismatch", few_of([one.waiters for one in calls_made]), calls_made)
        return None

    def late_ranks(self) -> RankWaits | None:
        missing = dict.fromkeys(one for shared in self.calls for one in shared.missing)
        ends = [one for one in missing if one not in self.calls_of]
        living = [one for one in ends if one not in self._finished]
        too_late = {one for shared in self.calls for one in shared.too_late}
        if stuck := [one for one in living if one in too_late or not one.is_in_collective]:
            return self._blame_past_files(stuck)
        if not living:
            return self._blame(ends) if ends else None
        # They are in calls of which no edge is known. If any rank is in none, they may be waiting for that.
        if any(not (one in self.calls_of or one.is_in_collective) for one in self.positions):
            return None
        waits = self._blame(living)
        first = waits.calls[0]
        if not all(_NEEDS_ALL.search(one.innermost.stack.collective or "") for one in living):
            return RankWaits("open_end", [], [first])
        few = few_of([first.waiters, living])
        return waits if few == living else RankWaits("alone" if few else "open_end", few, [first])

    def _blame_past_files(self, stuck: list[Position]) -> RankWaits:
        ends = past_files(stuck, self.positions)
        if culprits := list(filter(set(stuck).__contains__, ends)):
            return self._blame(culprits)
        held_up = [shared for shared in self.calls_of.get(ends[0], ()) if not set(stuck).isdisjoint(shared.missing)]
        return RankWaits("held_lock", [], held_up[:1], ends[0]) if held_up else self._blame(stuck)

    def _blame(self, culprits: list[Position]) -> RankWaits:
        """With the calls that they are missing from, the one with most waiters first."""
        blamed = set(culprits)
        calls = [shared for shared in self.calls if not blamed.isdisjoint(shared.missing)]
        calls.sort(key=lambda shared: -len(shared.waiters))
        first = set(calls[0].missing)
        return RankWaits("late", sorted(culprits, key=lambda one: one not in first), calls)

    def cycle(self) -> RankWaits | None:
        # A call also waits for those that one of its ranks issued before it, since a GPU runs them in order.
        needs = {shared: set(self._calls_behind(shared)) for shared in self.calls}
        for position in self.calls_of:
            own = [one for one in self._in_own_order(position) if not one.call.point_to_point]
            for earlier, later in zip(own, own[1:]):
                needs[later].add(earlier)
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            calls: list[SharedCall] = error.args[1][:0:-1]
        else:
            return None
        # A rank that is stuck elsewhere only has a call under way, and does not wait for it.
        for shared in calls:
            if stuck := [one for one in shared.missing if one.is_blocked_elsewhere]:
                return RankWaits("late", stuck, [shared])
        if len(calls) != 2:
            return RankWaits("cycle", [], calls)
        # Only the ranks that both calls need had a choice between them.
        sides = [list(set(one.waiters).intersection(other.missing)) for one, other in (calls, calls[::-1])]
        few = sorted(few_of(sides), key=lambda one: one.tree.rank or 0)
        return RankWaits("cycle", few, sorted(calls, key=lambda one: set(one.waiters).isdisjoint(few)))

    def _calls_behind(self, shared: SharedCall) -> Iterator[SharedCall]:
        return (behind for one in shared.missing for behind in self.calls_of.get(one, ()))

    def _in_own_order(self, position: Position) -> list[SharedCall]:
        order = [(one.group_name, one.call.sequence) for one in position.awaited]
        calls = [one for one in self.calls_of[position] if (one.group, one.call.sequence) in order]
        return sorted(calls, key=lambda one: order.index((one.group, one.call.sequence)))

    def dead_end(self) -> RankWaits | None:
        """Of the calls that no known rank is missing from, the oldest."""
        if any(shared.missing and not any(self._calls_behind(shared)) for shared in self.calls):
            return None
        ends = [shared for shared in self.calls if not shared.missing]
        if lacking := [shared for shared in ends if shared.unknown]:
            return RankWaits("incomplete", [], lacking[:1])
        for shared in ends:
            behind = [one for one in shared.waiters if _has_not_started(one, shared)]
            if 0 < len(behind) < len(shared.waiters):
                return RankWaits("not_started", behind, [shared])
        return RankWaits("all_issued", [], ends[:1]) if ends else None


def _skipped_group(positions: Sequence[Position]) -> RankWaits | None:
    sides: dict[int, SharedCall] = {}
    for one in positions:
        dump = one.dumps[0]
        made = dump.distributed and dump.distributed.groups_made
        if not made or dump.stack.collective != NEW_GROUP or dump.world_size != len(positions):
            return None
        sides.setdefault(made, SharedCall("arguments", Collective(made - 1, NEW_GROUP))).waiters.append(one)
    calls = sorted(sides.values(), key=lambda one: one.call.sequence)
    if len(calls) < 2:
        return None
    # The few may just as well have made a call too many.
    return RankWaits("groups_differ", few_of([one.waiters for one in calls]), calls)


def _has_not_started(waiter: Position, shared: SharedCall) -> bool:
    """Its GPU notes when a call starts, and has completed all the earlier ones."""
    group = waiter.awaited[0].group if len(waiter.awaited) == 1 and not shared.call.point_to_point else None
    return bool(group and group.started is not None and group.started < shared.call.sequence)


def _signature(call: Collective) -> tuple[object, ...]:
    """Equal for calls that can complete together."""
    operation = operation_of(call)
    return (operation, math.prod(call.shape or ()), call.dtype) if operation in _SAME_SIZE else (operation,)
