"""Has the verdict on a supervised command printed and sent, by a helper process."""

from __future__ import annotations

import contextlib
import mmap
import os
import shlex
import signal
import time
from collections.abc import Sequence

from segvcatch.report.terminal import warn
from segvcatch.supervisor.helpers import keep_only_stderr, relay

TIME_LIMIT_SECONDS = 20  # Slurm and Kubernetes send SIGKILL 30 s after SIGTERM
_LOOK_SECONDS = 1  # for a command that ended well
_KEY_BYTES = 32


class RunVerdict:
    """Make it before the command starts. Its methods expect the signals to be blocked, as `supervise` leaves them."""

    def __init__(self, folder: str, is_watched: bool, run_id: str) -> None:
        """The verdict on a command that is not watched goes only to the webhook."""
        self._folder, self._is_watched, self._run_id = folder, is_watched, run_id
        self._supervisor = os.getpid()
        self._started = time.time()
        self._early: int | None = None  # the process of `print_if_hung`
        self._printed = mmap.mmap(-1, _KEY_BYTES)  # which verdict was printed last, by any of our processes

    def print_if_hung(self) -> None:
        """For a command that outlives a signal. SIGKILL may come next, and nothing can be printed after that."""
        self._stop_early()
        with contextlib.suppress(OSError):  # the exit status matters more
            self._early = os.fork()
            if not self._early:
                try:
                    keep_only_stderr()
                    relay(lambda: self._give(None, None, None), TIME_LIMIT_SECONDS)
                finally:
                    os._exit(0)

    def print_last(self, status: int, uncovered: str | None, folders: Sequence[str]) -> None:
        """Returns within the time limit, or at once on Ctrl-C. `uncovered` warns that nothing armed here."""
        self._stop_early()
        if status or any(self._printed[:]):
            if not relay(lambda: self._give(status, uncovered, folders), TIME_LIMIT_SECONDS):
                warn(f"gave up on the verdict; see {self._triage_command()}")
        elif uncovered and self._is_watched:
            has_looked = relay(lambda: self._warn_unless_watched(uncovered, folders), _LOOK_SECONDS)
            if not has_looked:
                warn(uncovered)

    def _stop_early(self) -> None:
        """An alert that is on its way is still sent."""
        with contextlib.suppress(ChildProcessError):  # the supervisor has reaped it
            if self._early and os.waitpid(self._early, os.WNOHANG)[0] == 0:
                os.kill(self._early, signal.SIGKILL)
                os.waitpid(self._early, 0)
        self._early = None

    def _triage_command(self) -> str:
        return f"segvcatch triage {shlex.quote(self._folder)}"

    def _warn_unless_watched(self, uncovered: str, folders: Sequence[str]) -> None:
        from segvcatch.format.errors import DumpError, UserError
        from segvcatch.format.file_names import is_journal
        from segvcatch.store.folder import find_dumps
        from segvcatch.store.journal_head import read_head

        for folder in folders:
            with contextlib.suppress(UserError):
                for path in filter(is_journal, reversed(find_dumps(folder))):  # the latest first
                    with contextlib.suppress(DumpError):
                        if read_head(path).run == self._run_id:
                            return
        warn(uncovered)

    def _give(self, status: int | None, uncovered: str | None, folders: Sequence[str] | None) -> None:
        try:
            from segvcatch.store.folder import spares_in_use
            from segvcatch.supervisor.announcing import Announcer
            from segvcatch.supervisor.command_dumps import Command

            deadline = time.monotonic() + TIME_LIMIT_SECONDS - 1
            folders = [self._folder, *spares_in_use()] if folders is None else folders
            command = Command(list(folders), self._run_id, self._supervisor, self._started, self._is_watched)
            announcer = Announcer(command, self._folder, self._triage_command(), self._printed, deadline)
            announcer.while_running() if status is None else announcer.at_end(status, uncovered)
        except Exception as error:
            warn(f"there is no verdict, because of {error!r:.300}; try {self._triage_command()}")
