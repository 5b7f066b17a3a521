"""Decides whether a supervised command has hung for so long that it may be ended. In doubt it has not."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Sequence

from segvcatch.diagnosis.stall.computation import computing_thread
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import is_journal, split_journal_path
from segvcatch.format.journal import PERIOD_SECONDS
from segvcatch.format.model import Dump
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.scanning import journal_heads
from segvcatch.jobs.sources import find
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.verdict import Run, judge
from segvcatch.outside import unwatched
from segvcatch.report.triage.verdict_sentences import silent_spans, spans_text
from segvcatch.stack.places import place
from segvcatch.stack.stalls import MIN_BUSY_SHARE
from segvcatch.store.journal_head import JournalHead
from segvcatch.store.liveness import latest_copies
from segvcatch.store.reading import load
from segvcatch.store.sharing import is_colleagues
from segvcatch.supervisor.asking import Asked, ask
from segvcatch.supervisor.command_dumps import Command

_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 1, 60
_CPU_SECONDS = 1  # over which the work of unwatched processes is measured
_SNAPSHOTS, _SNAPSHOT_SECONDS = 3, 15
_MOST_SUSPECTS = 16


class Postponed(Exception):
    """`reason` is for an owner who sees a hang, and wonders why the job goes on."""

    def __init__(self, seconds: float, reason: str = "") -> None:
        self.seconds, self.reason = max(seconds, _LEAST_PAUSE_SECONDS), reason


def journals_to_end(command: Command, child: int, limit: float) -> list[JournalHead]:
    """Those of the command and of the ranks that run with it. Raises Postponed. The cheap checks come first."""
    pause = min(limit / 4, _MOST_PAUSE_SECONDS)
    _check_beats(command, {command.run_id}, limit, pause)
    runs = [run for run in sort_into_runs(one.failure for one in command.dumps()) if run.is_running]
    if not (hung := [run for run in runs if _has_hang(run) and judge(run)]):
        raise Postponed(pause)  # as when ranks wait for one that serves
    if reason := _doubt(hung, runs) or _computation(hung) or _unwatched_work(child):
        raise Postponed(pause, reason)
    run_ids = {command.run_id, *(dump.run_id for run in hung for dump in run.dumps if dump.run_id)}
    return _check_beats(command, run_ids, limit, pause)


def _check_beats(command: Command, run_ids: Collection[str], limit: float, pause: float) -> list[JournalHead]:
    """Every host must have stood still for that long, and one must hang. One whose journal has stopped is lost."""
    paths = [path for path in find(filter(os.path.isdir, command.folders))[0] if is_journal(path)]
    heads = latest_copies(journal_heads([path for path in paths if not is_colleagues(path)], []))
    journals = [head for head in heads if head.run in run_ids and not (head.is_closed or head.is_copy)]
    try:
        times = [os.path.getmtime(head.path) for head in journals]  # by the file server's clock
    except OSError:
        raise Postponed(0) from None
    silences = (max(max(times) - one - 2 * PERIOD_SECONDS, 0) for one in times)
    stills = [head.still_ms / 1000 + silence for head, silence in zip(journals, silences) if head.still_ms is not None]
    is_hung, left = any(head.is_hung for head in journals), limit - min(stills, default=0)
    if left > 0:
        raise Postponed(left - 2 * PERIOD_SECONDS if stills else limit)  # a beat is that much behind
    if not is_hung:
        raise Postponed(pause)
    return journals


def _has_hang(run: Run) -> bool:
    return any(dump.kind == "hang" and not dump.resumed for tree in run.ranks if tree.is_alive for dump in tree.dumps)


def _doubt(hung: Sequence[Run], runs: Sequence[Run]) -> str:
    for run in hung:
        # Ranks that left nothing may be at work, on a host that has another folder.
        is_one_host = len({tree.rank_dump.host for tree in run.all_ranks}) == 1
        if run.has_peers and is_one_host and (silent := silent_spans(run)) and not _has_deadlocked_rank(run):
            return f"the dump folder shows nothing of ranks {spans_text(silent)}, which may be at work"
    # A server beside ranks that hang, such as TensorBoard, is not the job. Beside a lone process it may well be.
    others = (tree for run in runs if run not in hung for tree in run.ranks if tree.leader and tree.is_alive)
    server = next((tree for tree in others if tree.leader and tree.leader.final.stack.is_serving), None)
    if server and not any(run.has_peers for run in hung):
        return f"pid {server.rank_dump.pid} is idle, and waits for requests"
    return ""


def _has_deadlocked_rank(run: Run) -> bool:
    positions = (position_of(tree) for tree in run.ranks if tree.is_alive)
    return any(not one.may_wait and one.innermost.stack.activity == "waiting for a lock" for one in positions)


def _computation(hung: Sequence[Run]) -> str:
    """One long native call shows no progress. Snapshots tell it from a loop that spins."""
    positions = [position_of(tree) for run in hung for tree in run.ranks if tree.is_alive]
    histories = (member for one in positions if not one.is_in_collective for member in one.chain)
    states = [one.state for one in histories if one.is_alive and one.state and _is_busy(one.state)][:_MOST_SUSPECTS]
    for state, dumps in zip(states, zip(*(_snapshots(states) for _ in range(_SNAPSHOTS if states else 0)))):
        if not (answers := list(filter(None, dumps))):
            continue  # it is frozen
        if len(answers) < _SNAPSHOTS:
            raise Postponed(0)
        if thread := computing_thread(answers):
            return f"pid {state.pid} may still be computing, {place(thread.frames) or 'in native code'}"
    return ""


def _is_busy(state: Failure) -> bool:
    return bool(state.timing and (state.timing.cpu_share or 0) >= MIN_BUSY_SHARE and not state.fell_silent)


def _snapshots(states: Sequence[Failure]) -> list[Dump | None]:
    asked = [Asked(load(one.path), one.path, split_journal_path(one.path)[0]) for one in states]
    if failures := ask(asked, True, _SNAPSHOT_SECONDS):
        raise Postponed(_MOST_PAUSE_SECONDS, f"a busy process cannot be asked where it stands ({failures[0]})")
    with contextlib.suppress(DumpError):
        return [load(one.answer_path) if one.answer_path else None for one in asked]
    raise Postponed(0)


def _unwatched_work(child: int) -> str:
    """The recorders know only those below a watched process."""
    if not (pids := unwatched.split_family(child)[1]):
        return ""
    earlier = unwatched.sample(pids, time.monotonic())
    time.sleep(_CPU_SECONDS)
    works = unwatched.sample(unwatched.split_family(child)[1], time.monotonic()).shows_work_since(earlier, False)
    return "a process of the command that is not watched is at work" * works
