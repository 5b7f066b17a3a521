"""Prints and sends the verdict on a supervised command: once, and again only to correct it."""

from __future__ import annotations

import contextlib
import glob
import json
import mmap
import os
import signal
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segvcatch import _settings
from segvcatch.delivery.state import locked, state_folder, write_first
from segvcatch.format.digests import digest
from segvcatch.format.printable import printable
from segvcatch.format.variables import REQUEUES, SLURM_JOB, SLURM_STEP
from segvcatch.jobs.results import JobRun, Triage
from segvcatch.pipeline import complete
from segvcatch.report.terminal import warn
from segvcatch.report.triage.assembly import triage_scanned
from segvcatch.report.triage.printing import verdict_lines
from segvcatch.store.reading import read_bytes
from segvcatch.supervisor.command_dumps import Command
from segvcatch.supervisor.hang_limit import ENDED

_INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)
_LOCK_SECONDS = 2
_NOTIFY_SECONDS = 10  # with its retries
_STEP_LIST = "printed"
_STEP_LIST_SECONDS = 7 * 86400  # a step that goes on for longer after a verdict may print it again


class _Printed(NamedTuple):
    """A verdict in the log that the tasks of a Slurm step share."""

    key: str
    run_ids: list[str]  # each task's `segvcatch run` has its own
    is_settled: bool


class Announcer:
    """`printed` holds the key of the verdict that was printed last for this command, or zeros."""

    def __init__(self, command: Command, folder: str, triage_command: str, printed: mmap.mmap, deadline: float) -> None:
        self._command, self._triage_command, self._printed, self._deadline = command, triage_command, printed, deadline
        # A folder that hangs is not among the command's.
        self._folder = folder if folder in command.folders or not command.folders else command.folders[0]
        step = [os.getenv(name) for name in (SLURM_JOB, SLURM_STEP, *REQUEUES)]
        is_shared = SLURM_STEP in os.environ and command.is_watched and command.folders
        name = f"{_STEP_LIST}.{digest(step)}"
        self._step_list = os.path.join(state_folder(self._folder), name) if is_shared else None

    def while_running(self) -> None:
        result = triage_scanned(self._command.dumps(), [], complete)
        # A job that is slow to end after SIGTERM may be saving a checkpoint, and then exit with 0.
        if result.jobs and result.jobs[-1].cause != "terminated":
            self._print(result.jobs)
            self._notify(result)

    def at_end(self, status: int, uncovered: str | None) -> None:
        if status and any(one.is_settled and self._command.run_id in one.run_ids for one in self._in_step_log()):
            return
        scanned = self._command.dumps_at_end(self._deadline) if status else self._command.dumps()
        result = triage_scanned(scanned, [], complete, has_failed=status != 0)
        is_interrupted = status in _INTERRUPTED or (
            not result.jobs and any(one.failure.signal == "SIGINT" for one in scanned)
        )
        if result.jobs and status == ENDED:  # no scheduler's SIGKILL is due, and the verdict must come last
            self._notify(result)
            self._print(result.jobs)
            return
        if result.jobs:
            self._print(result.jobs)
        elif self._command.is_watched:
            if any(self._printed[:]):
                warn("correction: the job went on, so the earlier verdict is withdrawn")
            if uncovered and not any(one.failure.run_id for one in scanned):
                warn(uncovered)
            elif status and not is_interrupted:
                warn(f"the command {_ending(status)}, but no watched process failed")
        if not is_interrupted:
            self._notify(result)

    def _print(self, jobs: Sequence[JobRun]) -> None:
        if not self._command.is_watched:
            return
        last = jobs[-1]
        is_bug = last.cause in ("crash", "exception", "exited")
        key = digest([last.outcome, last.restart, is_bug and last.first_failure.fingerprint])
        with self._turn():
            earlier = {one.key for one in self._in_step_log() if not set(one.run_ids).isdisjoint(last.run_ids)}
            earlier |= {self._printed[:].decode()} if any(self._printed[:]) else set()
            if key not in earlier:
                lines = verdict_lines(jobs, self._triage_command, is_correction=bool(earlier))
                # This fails if nobody relays it any more, and nothing is then noted or sent.
                with open(2, "w", errors="backslashreplace", closefd=False) as stderr:
                    stderr.write("".join(f"segvcatch: {printable(line)}\n" for line in lines))
                self._printed[:] = key.encode()
            if self._step_list and (len(last.run_ids) > 1 or not last.is_settled):
                note = json.dumps(_Printed(key, last.run_ids, last.is_settled))
                write_first([f"{self._step_list}.{digest([key, last.is_settled, last.run_ids[:1]])}"], note.encode())
                self._remove_old_step_lists()

    def _remove_old_step_lists(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(state_folder(self._folder)), f"{_STEP_LIST}.*")):
            with contextlib.suppress(OSError):
                if time.time() - os.path.getmtime(path) > _STEP_LIST_SECONDS:
                    os.unlink(path)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._step_list:
                with contextlib.suppress(TimeoutError):  # a verdict too many is better than none
                    stack.enter_context(locked([self._step_list], time.monotonic() + _LOCK_SECONDS))
            yield

    def _in_step_log(self) -> list[_Printed]:
        found = []
        for path in glob.glob(f"{glob.escape(self._step_list)}.*") if self._step_list else ():
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                key, run_ids, is_settled = json.loads(read_bytes(path))
                found.append(_Printed(str(key), list(map(str, run_ids)), is_settled is True))
        return found

    def _notify(self, result: Triage) -> None:
        if not (url := _settings.from_environment()[0].notify_url):
            return
        from segvcatch.delivery.notifying import notify

        seconds = min(self._deadline - time.monotonic(), _NOTIFY_SECONDS)
        for problem in notify(result, url, self._folder, seconds, in_one_message=True).problems:
            warn(f"{problem}; `{self._triage_command} --notify` tries again")


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        return f"was ended by {signal.Signals(-status).name}"
    return f"was ended by signal {-status}"
