"""Decides which of a journal's dumps are sent, when, and whether anyone is alerted. docs/uploading.md has the rules."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from segvcatch.format.file_names import host_in_name, pid_in_name
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.store.journals import Journal
from segvcatch.store.records import ProcessKey, ended_well, is_child, is_interrupt, process_key

# A parent that still makes progress this long after its child failed has got over that.
SURVIVAL_SECONDS = 60
# What follows a signal within this time is its effect, such as the exit after a checkpoint.
_GRACE_SECONDS = 300
_INTERRUPT_SECONDS = 60
_SAME_MOMENT_SECONDS = 2
_BRIEF_SECONDS = 30  # the longest that a recorder works on a dump
_PEER_HANG_SECONDS = 8  # for the other ranks' dumps of the same hang, among which is the culprit's


@dataclass(eq=False)
class Outgoing:
    path: str
    dump: Dump  # perhaps only its brief, with `resumed` and `survived` as the journal shows them
    is_quiet: bool = False  # only stores get it, and nothing that alerts people
    is_held: bool = False  # until its parent's fate is known, or the journal has caught up with the dumps
    alert_is_held: bool = False  # until it is known whether it is quiet, or who is to blame


def outgoing(journal: Journal, dumps: Sequence[tuple[str, Dump]], is_running: bool) -> list[Outgoing]:
    """The failures among the journal's `dumps`, oldest first. Nothing is held unless it `is_running`."""
    host = _Host(dumps, journal.last_time if is_running else math.inf)
    found = [host.judge(path, dump) for path, dump in dumps if host.is_failure(dump, dump.id in journal.file_names)]
    if is_running and _awaits_brief(journal, dumps):
        for one in found:
            one.is_held = True
    return sorted(found, key=lambda one: one.dump.time)


def _awaits_brief(journal: Journal, dumps: Sequence[tuple[str, Dump]]) -> bool:
    """Whether a process has just ended whose dump is still being named. Its exit would pass for the failure."""
    ends = ((dump.pid, seconds(dump.event.end_time)) for _, dump in dumps if not ended_well(dump))
    pids = {pid for pid, ended in ends if ended and ended > journal.last_time - _BRIEF_SECONDS}
    folder, own_name = os.path.split(journal.path)
    try:
        names = set(os.listdir(folder or os.curdir) if pids else ()) - set(journal.file_names.values())
    except OSError:
        return False
    since, host = own_name.partition("-")[0], host_in_name(own_name)  # a name starts with its time
    return any(name > since and host_in_name(name) == host and pid_in_name(name) in pids for name in names)


def has_ranks_elsewhere(dumps: Sequence[tuple[str, Dump]]) -> bool:
    ranks = [dump.job for _, dump in dumps if dump.watch and dump.watch.role == "rank"]
    return len({job.rank for job in ranks}) < max((job.world_size or 0 for job in ranks), default=0)


def _time(dump: Dump) -> float:
    """Of a kill, its end, since its last state is older."""
    return seconds(dump.event.end_time if dump.event.kind == "killed" else None) or seconds(dump.time) or 0


def _last_progress(dump: Dump) -> float:
    return (seconds(dump.time) or 0) - (min(dump.progress.stalled_ms, 1 << 53) / 1000 if dump.progress else 0)


class _Host:
    def __init__(self, dumps: Sequence[tuple[str, Dump]], now: float) -> None:
        self._dumps, self._now = dumps, now
        self._histories: dict[ProcessKey, list[Dump]] = {}
        for _, dump in dumps:
            self._histories.setdefault(process_key(dump), []).append(dump)
        self._interrupts = [dump for _, dump in dumps if is_interrupt(dump)]

    def is_failure(self, dump: Dump, has_file: bool) -> bool:
        kind = dump.event.kind
        if kind in ("running", "snapshot") or ended_well(dump):
            return False
        if kind in ("crash", "exception") or has_file:
            return True
        if kind == "hang":
            return not is_child(dump)
        return not (self._follows_own_failure(dump) or (is_child(dump) and self._is_ended_with_parent(dump)))

    def judge(self, path: str, dump: Dump) -> Outgoing:
        result, event, own = Outgoing(path, dump), dump.event, self._last(process_key(dump))
        above = [self._last(key) for key in self._ancestors(dump)]
        if is_child(dump) and above and event.kind != "hang":
            survived = self._did_parent_survive(path, dump)
            event.survived, result.is_held = bool(survived), survived is None
        is_routine = event.kind in ("terminated", "killed", "exited") or event.survived
        result.is_quiet = (
            ended_well(own)
            or (is_routine and bool(above) and ended_well(above[-1]))
            or (event.survived and not (dump.is_crash or event.oom_kill))
            or self._follows_interrupt(dump)
        )
        age = self._now - _time(dump)
        if event.kind == "terminated" and own.event.kind == "running":  # it may yet save its work and exit with 0
            result.is_quiet |= event.has_handler and age > _GRACE_SECONDS and age != math.inf
            result.alert_is_held = event.has_handler and not result.is_quiet and age != math.inf
        elif event.kind == "hang" and not event.resumed:
            result.alert_is_held = age < _PEER_HANG_SECONDS and self._has_rank_without_hang
        return result

    def _last(self, key: ProcessKey) -> Dump:
        """How the process ended, or where it stands. After an exec, it has two of those."""
        history = self._histories[key]
        return max(reversed(history), key=lambda dump: (dump.event.kind == "running", dump.event.end_time or ""))

    def _ancestors(self, dump: Dump) -> Iterator[ProcessKey]:
        """Those that the journal knows, the parent first."""
        keys = (process_key(dump, ancestor) for ancestor in dump.process.ancestors)
        return (key for key in keys if key in self._histories)

    def _follows_own_failure(self, end: Dump) -> bool:
        """The exit after an exception or a signal is no second failure. A kill is."""
        if end.event.kind == "killed" or end.event.has_handler:
            return False
        earlier = [dump for dump in self._histories[process_key(end)] if dump is not end]
        signals = (dump for dump in earlier if dump.event.kind == "terminated")
        return any(dump.event.kind in ("exception", "crash") for dump in earlier) or any(
            0 <= _time(end) - _time(dump) <= _GRACE_SECONDS for dump in signals
        )

    def _is_ended_with_parent(self, child: Dump) -> bool:
        """Or by it. A job's idle workers go down with it by the dozen."""
        event, is_idle = child.event, bool(child.watch and child.watch.idle)
        if event.kind == "terminated":
            return is_idle or any(event.sender and event.sender.pid == one.pid for one in child.process.ancestors)
        if event.kind != "killed" or not is_idle:
            return False
        above = (dump for key in self._ancestors(child) for dump in self._histories[key])
        return not event.end_time or any(
            ended_well(dump) and not event.oom_kill
            if dump.event.kind in ("running", "snapshot", "hang", "exited")
            else _time(dump) <= _time(child) + (_SAME_MOMENT_SECONDS if dump.event.kind == "killed" else 0)
            for dump in above
        )

    def _did_parent_survive(self, path: str, child: Dump) -> bool | None:
        """None while that is not known."""
        key = next(self._ancestors(child))
        parent, failed = self._last(key), _time(child)
        if ended_well(parent):
            return True
        is_stuck = any(dump.event.kind == "hang" and not dump.event.resumed for dump in self._histories[key])
        if parent.event.kind != "running" or is_stuck:
            return path in self._survived
        is_waiting_for_work = parent.watch and parent.watch.idle and _time(parent) > failed + SURVIVAL_SECONDS
        if is_waiting_for_work or _last_progress(parent) > failed + SURVIVAL_SECONDS:
            return True
        return None if self._now < failed + _GRACE_SECONDS else path in self._survived

    @cached_property
    def _survived(self) -> set[str]:
        """As the verdict has it."""
        from segvcatch.jobs.failures import failure_of
        from segvcatch.jobs.runs import survived

        return survived(failure_of(dump, path) for path, dump in self._dumps)

    def _follows_interrupt(self, dump: Dump) -> bool:
        """Whether Ctrl-C caused it, or has ended its hang. A parent may also interrupt one child."""
        if dump.is_crash:
            return False
        own = (one for one in self._interrupts if not is_child(one) or process_key(one) == process_key(dump))
        earliest = -math.inf if dump.event.kind == "hang" else -_SAME_MOMENT_SECONDS
        latest = 0 if dump.event.kind == "hang" else _INTERRUPT_SECONDS
        return any(earliest <= _time(dump) - _time(one) <= latest for one in own)

    @cached_property
    def _has_rank_without_hang(self) -> bool:
        def is_such(history: list[Dump]) -> bool:
            is_rank = any(one.event.kind == "running" and one.watch and one.watch.role == "rank" for one in history)
            return is_rank and not any(one.event.kind == "hang" and not one.event.resumed for one in history)

        return any(map(is_such, self._histories.values()))
