"""Decides when a rank or a root hangs. A sensor knows only that its own process stands still."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from segvcatch.format.journal import Stalls
from segvcatch.jobs.children import CHILD_CALLS, awaits_child, may_wait_for_children
from segvcatch.jobs.main_stack import MainStack, main_stack_of
from segvcatch.outside import proc_waits, unwatched
from segvcatch.outside.process_tree import children_by_parent, descendants
from segvcatch.recorder.loop import Loop
from segvcatch.recorder.peers import Peers
from segvcatch.recorder.processes import Process, Processes, Status
from segvcatch.recorder.storage import Storage

_Tree = Callable[[], dict[int, list[int]]]

_MOST_SECONDS_BETWEEN_LOOKS = 10
_SECONDS_BETWEEN_LAST_LOOKS = 1  # once a hang may begin at any moment, since an alert waits for that
_MOST_IDLE_CHILDREN = 4


@dataclass
class _Stall:
    """What has been found out since a leader began to stand still."""

    stack: MainStack | None = None
    stack_state: bytes = b""
    sample: unwatched.Sample | None = None
    unwatched_moved_at: float = -math.inf
    has_compared: bool = False
    hung: list[Process] = field(default_factory=list)  # once it is a hang: those whose progress ends it


@dataclass
class _Remote:
    """What a job's other hosts were last found to do."""

    stalled: float | None = None
    asked_at: float = -math.inf
    is_asking: bool = False


class Hangs:
    """`on_resumed` gets the leader, all whose dumps are of that hang, and the seconds that it lasted."""

    def __init__(
        self,
        processes: Processes,
        storage: Storage,
        loop: Loop,
        peers: Peers,
        on_resumed: Callable[[Process, list[Process], float], None],
    ) -> None:
        self._processes, self._storage, self._loop = processes, storage, loop
        self._peers, self._on_resumed = peers, on_resumed
        self._stalls: dict[Process, _Stall] = {}
        self._remote: dict[str, _Remote] = {}
        self._next_look = math.inf
        self.has_stalled = False  # a leader has stood still for half its limit, at any time
        self.is_ending = False  # the job is being ended, and what its handlers do then is no recovery

    def stalls(self, now: float) -> Stalls:
        leaders = (one for one in self._processes if one.identity and self._processes.leader_of(one) is one)
        still = min((self._still_for(one, now) for one in leaders), default=math.inf)
        is_hung = any(stall.hung and not leader.end for leader, stall in self._stalls.items())
        return Stalls(self._job_stalls(now), round(1000 * still) if still < math.inf else None, is_hung)

    def _still_for(self, leader: Process, now: float) -> float:
        """For how long neither it nor whatever it may wait for has worked. A launcher has no work of its own."""
        stall = self._stalls.get(leader)
        if not (stall or leader.role == "root"):
            return leader.status.stalled_for(now)
        below, children = self._family(leader)
        if _starts_ranks(leader, below, children) or (stall and stall.sample and stall.sample.waits_for_another_host):
            return math.inf
        judged = children if stall and self._may_wait_for_children(leader, stall) else []
        own = min(one.status.stalled_by(now) for one in [leader, *judged])
        return min(own, now - stall.unwatched_moved_at) if stall else own

    def _family(self, leader: Process) -> tuple[list[Process], list[Process]]:
        """The watched processes below it, and those of them that work for it."""
        below = [one for one in self._processes if one is not leader and leader.key in one.ancestor_keys]
        return below, [one for one in below if self._processes.leader_of(one) is leader]

    def _job_stalls(self, now: float) -> dict[str, int]:
        """For each job that has ranks here, the milliseconds for which none of them has moved."""
        stalls: dict[str, float] = {}
        for process in self._processes:
            leader = self._processes.leader_of(process)
            stall = self._stalls.get(leader)
            # Children stand for a rank that waits for them.
            if (job := leader.job_key) and (
                process is leader or (stall and self._may_wait_for_children(leader, stall))
            ):
                own = min(process.status.stalled_for(now), now - stall.unwatched_moved_at if stall else math.inf)
                stalls[job] = min(stalls.get(job, math.inf), own)
        return {job: round(1000 * seconds) for job, seconds in stalls.items()}

    def note_status(self, process: Process, earlier_stall: float) -> None:
        status = process.status
        if status.stalled < earlier_stall:
            self.note_progress(process, earlier_stall)
        if status.limit and status.stalled >= status.limit / 2 and self._processes.leader_of(process) is process:
            self._stalls.setdefault(process, _Stall())
            self.has_stalled = True
        if earlier_stall < status.limit <= status.stalled or self._next_look == math.inf:
            self._next_look = 0

    def note_progress(self, process: Process, stalled: float) -> None:
        leader = self._processes.leader_of(process)
        if not self.is_ending and (stall := self._stalls.get(leader)):
            if process in stall.hung:
                self._on_resumed(leader, stall.hung, stalled)
                stall.hung = []
            if process is leader:
                del self._stalls[leader]

    def look(self, now: float) -> float:
        """Returns the seconds until it should be called again."""
        if now < self._next_look:
            return self._next_look - now
        self._stalls = {leader: stall for leader, stall in self._stalls.items() if not leader.end}
        stalls = {leader: stall for leader, stall in self._stalls.items() if leader.status.limit and not self.is_ending}
        pause = min((_pause(leader.status, stall) for leader, stall in stalls.items()), default=math.inf)
        self._next_look = now + pause
        tree = cache(children_by_parent)  # it reads every entry in /proc
        for leader, stall in stalls.items():
            if stall.hung:
                self._are_unwatched_still(leader, stall, self._family(leader)[0], now, tree)  # for the beats
            elif self._is_hung(leader, stall, now, tree):
                busy = [one for one in stall.hung[1:] if _activity(one, leader) == "busy"]
                # A child whose end is awaited may look idle, as when it waits for its own threads.
                awaited = stall.hung[1 : 1 + _MOST_IDLE_CHILDREN] if self._stack(leader, stall).joins_child else []
                _choose_suspect(busy, now)
                for process in [leader, *(busy or awaited)]:
                    process.send("hang")
        return pause

    def _is_hung(self, leader: Process, stall: _Stall, now: float, tree: _Tree) -> bool:
        status, limit = leader.status, leader.status.limit
        if status.activity == "serving" or (status.activity == "idle" and leader.role == "child"):
            return False
        below, children = self._family(leader)
        if _starts_ranks(leader, below, children) or (stack := self._stack(leader, stall)).is_launcher:
            return False
        judged = children if self._may_wait_for_children(leader, stall) else []
        if any(one.status.stalled_for(now) < limit / 2 for one in judged) or _serves_through(judged, leader, stack):
            return False
        # These take time to find out, so they begin at half the limit.
        helpers_are_still = self._are_unwatched_still(leader, stall, below, now, tree)
        peers_are_still = status.call == "lock" or self._are_peers_still(leader, now)
        are_still = (
            all(one.status.stalled_for(now) >= limit for one in judged) and helpers_are_still and peers_are_still
        )
        if are_still and status.stalled >= limit:
            stall.hung = [leader, *judged]
        return bool(stall.hung)

    def _stack(self, leader: Process, stall: _Stall) -> MainStack:
        if stall.stack is None or stall.stack_state is not leader.state:
            stall.stack, stall.stack_state = MainStack(), leader.state
            with contextlib.suppress(ValueError):
                stall.stack = main_stack_of(leader.as_dump())
        return stall.stack

    def _may_wait_for_children(self, leader: Process, stall: _Stall) -> bool:
        return may_wait_for_children(
            stall.stack or self._stack(leader, stall), leader.status.call, leader.role == "rank"
        )

    def _are_unwatched_still(
        self, leader: Process, stall: _Stall, below: list[Process], now: float, tree: _Tree
    ) -> bool:
        if not (leader.local_pid and self._may_wait_for_children(leader, stall)):
            return True
        earlier, limit = stall.sample, leader.status.limit
        if not earlier or now - earlier.time >= min(limit / 5, _MOST_SECONDS_BETWEEN_LOOKS / 2):
            known = {leader.local_pid, *(one.local_pid for one in below), *descendants(os.getpid(), tree())}
            stall.sample = unwatched.sample(set(descendants(leader.local_pid, tree())) - known, now)
            is_awaited = awaits_child(self._stack(leader, stall), leader.status.call)
            stall.has_compared = bool(earlier or not stall.sample.main_threads)
            if earlier and stall.sample.shows_work_since(earlier, is_awaited):
                stall.unwatched_moved_at = now
        return stall.has_compared and now - stall.unwatched_moved_at >= limit

    def _are_peers_still(self, leader: Process, now: float) -> bool:
        """A rank may wait for any time while another evaluates, or saves a checkpoint."""
        if not (job := leader.job_key) or not leader.identity:
            return True
        limit = leader.status.limit
        if (stalled_here := self._job_stalls(now).get(job, math.inf) / 1000) < limit / 2:
            return False
        is_still_here = stalled_here >= limit
        if sum(one.job_key == job for one in self._processes) >= (leader.identity.job.world_size or 0):
            return is_still_here
        remote = self._remote.setdefault(job, _Remote())
        is_near = is_still_here and limit - 2 * _MOST_SECONDS_BETWEEN_LOOKS < (remote.stalled or 0) < limit
        period = _SECONDS_BETWEEN_LAST_LOOKS / 2 if is_near else _MOST_SECONDS_BETWEEN_LOOKS / 2
        if not remote.is_asking and now - remote.asked_at >= min(limit / 5, period):
            if now - remote.asked_at > limit + _MOST_SECONDS_BETWEEN_LOOKS:
                remote.stalled = None  # that was another stall
            remote.is_asking, remote.asked_at = True, now
            self._storage.in_main_folder(partial(self._ask_peers, job, limit))
        return is_still_here and (self._storage.is_hung or (remote.stalled or 0) >= limit)

    def _ask_peers(self, job: str, limit: float, folder: str) -> None:
        stalled = math.inf
        with contextlib.suppress(OSError):
            stalled = self._peers.stalled_for(folder, job, limit)

        def note() -> None:
            self._remote[job].stalled, self._remote[job].is_asking = stalled, False
            self._next_look = 0 if stalled >= limit else self._next_look

        self._loop.post(note)


def _pause(status: Status, stall: _Stall) -> float:
    is_near = status.stalled >= status.limit and status.activity != "serving" and not stall.hung
    return min(status.limit / 4, _SECONDS_BETWEEN_LAST_LOOKS if is_near else _MOST_SECONDS_BETWEEN_LOOKS)


def _starts_ranks(leader: Process, below: list[Process], children: list[Process]) -> bool:
    return len(children) < len(below) and not (leader.has_own_group or leader.job_key)


def _choose_suspect(children: list[Process], now: float) -> None:
    """One child's dump is kept whole. As in a verdict, it is one that stands where the fewest others do."""
    stacks = dict.fromkeys(children, MainStack())
    for child in children:
        with contextlib.suppress(ValueError):
            stacks[child] = main_stack_of(child.as_dump())
    counts = Counter(stack.key for stack in stacks.values())

    def order(child: Process) -> tuple[bool, int, float]:
        return bool(stacks[child].collective), counts[stacks[child].key], -child.status.stalled_for(now)

    suspect = min(children, key=order, default=None)
    for child in children:
        child.is_passed_over = child is not suspect


def _activity(child: Process, leader: Process) -> str:
    """One that waits on its stdin serves nobody outside if that comes from a parent which waits for its answer."""
    if child.status.activity == "serving" and child.status.call == "read" and leader.status.call in CHILD_CALLS:
        stdin = proc_waits.open_files(child.local_pid).get(0, "")
        ends = (fd for fd, name in proc_waits.open_files(leader.local_pid).items() if name == stdin)
        if stdin.startswith("pipe:") and any(proc_waits.is_for_writing(leader.local_pid, fd) for fd in ends):
            return "busy"
    return child.status.activity


def _serves_through(children: list[Process], leader: Process, stack: MainStack) -> bool:
    """A server's supervisor only waits for workers that wait for requests."""
    activities = {_activity(one, leader) for one in children}
    status = leader.status
    only_waits = status.activity == "idle" or stack.waits_for_child or status.call in (*CHILD_CALLS, "listener")
    return "serving" in activities and "busy" not in activities and (only_waits or not stack.caller)
