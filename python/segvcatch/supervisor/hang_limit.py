"""`segvcatch run --end-after`: a process beside the command looks at the job now and then, and ends it if it hangs."""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import signal
import time
from collections.abc import Sequence
from functools import partial

from segvcatch.report.terminal import warn
from segvcatch.supervisor.child_process import die_with_parent
from segvcatch.supervisor.helpers import keep_only_stderr, relay

ENDED = 124  # as `timeout` exits
_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 10, 30
_RECORDERS_SECONDS = 3  # for the recorders to see the request
_LEAST_LOOK_SECONDS, _MOST_LOOK_SECONDS = 30, 180
_LAST_LOOK_SECONDS = 2
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "tcsh", "busybox")
# What our processes share: whether the job is ended, the seconds until the next look, and whether the log says why not.
_IS_ENDED, _PAUSE, _HAS_EXPLAINED = range(3)


class HangLimit:
    """Make it before the command starts. Its methods expect the signals to be blocked, as `supervise` leaves them."""

    def __init__(self, seconds: float, folder: str, run_id: str) -> None:
        self._seconds, self._folder, self._run_id = seconds, folder, run_id
        self._grace = math.ceil(min(max(seconds, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS))
        self._supervisor, self._started = os.getpid(), time.time()
        self._shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("d")
        self._watcher: int | None = None

    def start(self, child: int) -> None:
        try:
            self._watcher = os.fork()
        except OSError as error:
            return warn(f"--end-after has no effect, since no process can be started: {error.strerror}")
        if not self._watcher:
            try:
                die_with_parent(self._supervisor)
                keep_only_stderr()
                self._wait_for_hang(child)
                self._end(child)
            finally:
                os._exit(0)
        return None

    def finish(self) -> bool:
        """For when the command has ended. Returns whether that was for its hang, once nothing is left of it then."""
        with contextlib.suppress(ChildProcessError):  # the supervisor has reaped it
            if self._watcher and os.waitpid(self._watcher, os.WNOHANG)[0] == 0:
                if not self._shared[_IS_ENDED]:
                    os.kill(self._watcher, signal.SIGKILL)
                os.waitpid(self._watcher, 0)
        if not self._shared[_IS_ENDED]:  # another host's `segvcatch run` may have been first
            relay(self._note_request, _LAST_LOOK_SECONDS)
        return bool(self._shared[_IS_ENDED])

    def _note_request(self) -> None:
        from segvcatch.supervisor.end_request import read_request

        self._shared[_IS_ENDED] = float(read_request(self._folder, self._run_id) is not None)

    def _wait_for_hang(self, child: int) -> None:
        """A job that has just worked cannot have hung for the whole time until that has passed, so looks are few."""
        from segvcatch.store.folder import spares_in_use

        self._shared[_PAUSE], has_answered = self._seconds, True
        while not self._shared[_IS_ENDED]:
            time.sleep(self._shared[_PAUSE])
            self._shared[_PAUSE] = min(self._seconds, _LEAST_LOOK_SECONDS) / 4  # in case the look fails
            # The job may hang because the folder's file system does. Its recorder has then turned to a spare one.
            folders = [self._folder] * has_answered + spares_in_use()
            seconds = min(max(self._seconds, _LEAST_LOOK_SECONDS), _MOST_LOOK_SECONDS)
            has_answered = relay(partial(self._look, child, folders), seconds) or not has_answered

    def _look(self, child: int, folders: Sequence[str]) -> None:
        from segvcatch.stack.stalls import duration
        from segvcatch.supervisor.command_dumps import Command
        from segvcatch.supervisor.end_request import read_request, request_end
        from segvcatch.supervisor.hang_check import Postponed, journals_to_end

        try:
            command = Command(list(folders), self._run_id, self._supervisor, self._started, True)
            is_requested = any(read_request(folder, self._run_id) for folder in folders)
            journals = [] if is_requested else journals_to_end(command, child, self._seconds)
            self._shared[_IS_ENDED] = 1.0
            warn(f"the job has hung for {duration(self._seconds)}, so it gets SIGTERM, and SIGKILL in {self._grace} s")
            for folder, run in {(os.path.dirname(one.path), one.run) for one in journals}:
                request_end(folder, run, self._grace)
        except Postponed as postponed:
            self._shared[_PAUSE] = postponed.seconds
            self._explain(postponed.reason)
        except Exception as error:
            self._explain(f"of {error!r:.300}" if not self._shared[_IS_ENDED] else "")

    def _explain(self, reason: str) -> None:
        if reason and not self._shared[_HAS_EXPLAINED]:
            self._shared[_HAS_EXPLAINED] = 1.0
            warn(f"--end-after leaves the job running for now, because {reason}")

    def _end(self, child: int) -> None:
        """The recorders end the watched processes. A script must not go on to its next command meanwhile."""
        from segvcatch.outside.unwatched import split_family
        from segvcatch.supervisor.ending import PAUSE_SECONDS, Ending

        watched, others = split_family(child)
        ending = Ending([child], filter(_is_shell, others), watched, self._grace + _RECORDERS_SECONDS)
        time.sleep(0 if watched else _RECORDERS_SECONDS)
        while not ending.advance():
            time.sleep(PAUSE_SECONDS)


def _is_shell(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) in _SHELLS
    return False
