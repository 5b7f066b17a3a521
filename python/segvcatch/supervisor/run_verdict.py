"""Has the verdict on a supervised command printed and sent.

A process of its own does that, since a dump folder can stall for ever. It has none of the job's streams, which it
could then keep open, and prints through a pipe.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import select
import shlex
import signal
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from segvcatch.report.terminal import warn

TIME_LIMIT_SECONDS = 20  # Slurm and Kubernetes send SIGKILL 30 s after SIGTERM
_LOOK_SECONDS = 1  # for a command that ended well
_POLL_SECONDS = 0.05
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
                    _keep_only_stderr()
                    _relay(lambda: self._give(None, None, None), TIME_LIMIT_SECONDS)
                finally:
                    os._exit(0)

    def print_last(self, status: int, uncovered: str | None, folders: Sequence[str]) -> None:
        """Returns within the time limit, or at once on Ctrl-C. `uncovered` warns that nothing armed here."""
        self._stop_early()
        if status or any(self._printed[:]):
            if not _relay(lambda: self._give(status, uncovered, folders), TIME_LIMIT_SECONDS):
                warn(f"gave up on the verdict; see {self._triage_command()}")
        elif uncovered and self._is_watched:
            has_looked = _relay(lambda: self._warn_unless_watched(uncovered, folders), _LOOK_SECONDS)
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


def _relay(work: Callable[[], None], seconds: float) -> bool:
    """Do `work` in a new process, and print what it prints. Returns whether it ended in time, and with no Ctrl-C."""
    deadline = time.monotonic() + seconds
    try:
        reader, writer = os.pipe()
        if not (worker := os.fork()):
            _work(work, writer, seconds)
    except OSError:
        return False
    os.close(writer)
    with contextlib.suppress(OSError):  # it does so too, and may be first
        os.setpgid(worker, worker)
    with open(reader, "rb", buffering=0) as pipe:
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while time.monotonic() < deadline and not signal.sigtimedwait({signal.SIGINT}, 0):
            if poller.poll(_POLL_SECONDS * 1000):
                if not (text := pipe.read(1 << 16)):
                    return True
                with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
                    stderr.write(text)
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    return False


def _work(work: Callable[[], None], pipe: int, seconds: float) -> NoReturn:
    """It leads a process group, so that those that read for it end with it."""
    try:
        os.setpgid(0, 0)
        os.dup2(pipe, 2)
        _keep_only_stderr()
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
        signal.alarm(math.ceil(seconds) + 1)  # in case its parent is gone by then
        work()
    finally:
        os._exit(0)


def _keep_only_stderr() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(null, descriptor)
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor != null:
                os.dup2(null, descriptor, inheritable=False)  # an object may yet close it, so its number stays taken
