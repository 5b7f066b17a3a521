"""Runs a command as a child, transparently: it gets our streams and signals, and we exit with its status."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from segvcatch.format.job import SUPERVISOR_NAME
from segvcatch.report.terminal import warn

NOT_EXECUTABLE, NOT_FOUND = 126, 127  # as in a shell
# These must stop and continue this process too, or the shell never sees Ctrl-Z.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SLOW_EXIT_SECONDS = 3
_GROUP_SIGNAL_SECONDS = 0.02  # Slurm and systemd signal a job's processes one after another


class _GroupSignalDetector:
    """An idle process beside the child, with its signals blocked, so that they pile up where /proc shows them.

    A signal that reaches it too was sent to the whole group, so the child has it already. Passing it on would make
    one Ctrl-C or one notice of preemption into two.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unclaimed = 0
        self._restart()

    def _restart(self) -> None:
        self.close()
        with contextlib.suppress(OSError):  # with no `cat`, every signal is passed on
            self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def was_sent_to_group(self, number: int) -> bool:
        time.sleep(_GROUP_SIGNAL_SECONDS)
        pending = 0
        if self._process:
            with contextlib.suppress(OSError), open(f"/proc/{self._process.pid}/status") as status:
                pending = next((int(line.split()[1], 16) for line in status if line.startswith("ShdPnd:")), 0)
        if pending:
            self._restart()  # nothing else clears them
        bit, seen = 1 << number - 1, self._unclaimed | pending
        self._unclaimed = seen & ~bit
        return bool(seen & bit)

    def close(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._process = None


def supervise(
    command: Sequence[str], environment: Mapping[str, str], on_slow_exit: Callable[[], None] | None = None
) -> int:
    """Run `command` to its end, and return its exit status, or minus the signal that killed it.

    `on_slow_exit` is called if the command is still there a few seconds after the first SIGTERM. It must not block.
    """
    if sys.platform == "linux":  # a rank whose parent is called "python" would pass for that parent's helper
        ctypes.CDLL(None).prctl(_PR_SET_NAME, SUPERVISOR_NAME.encode())
    watched = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL, signal.SIGSTOP}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, the status would be lost
    parent = os.getpid()
    if not (child := os.fork()):
        try:
            _die_with_parent(parent)
            signal.signal(signal.SIGCHLD, on_child)
            # Python ignores these two for itself, and catches SIGINT.
            interrupt = [signal.SIGINT] if callable(signal.getsignal(signal.SIGINT)) else []
            for changed in (signal.SIGPIPE, signal.SIGXFSZ, *interrupt):
                signal.signal(changed, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _exec(command, environment)
        finally:
            os._exit(NOT_EXECUTABLE)

    # When the child closes a pipe, its other end must see that.
    with open(os.devnull, "r+b") as null:
        for descriptor in (0, 1):
            os.dup2(null.fileno(), descriptor)
    with contextlib.closing(_GroupSignalDetector()) as detector:
        deadline = None
        while True:
            if deadline is None or on_slow_exit is None:
                number: int = signal.sigwait(watched)
            elif received := signal.sigtimedwait(watched, max(deadline - time.monotonic(), 0)):
                number = received.si_signo
            else:
                on_slow_exit()
                on_slow_exit = None
                continue
            if number == signal.SIGTERM and deadline is None:
                deadline = time.monotonic() + _SLOW_EXIT_SECONDS
            if number != signal.SIGCHLD:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if not (detector.was_sent_to_group(number) and os.getpgid(child) == os.getpgrp()):
                        os.kill(child, number)
            elif (status := _reap(child)) is not None:
                return os.waitstatus_to_exitcode(status)


def _die_with_parent(parent: int) -> None:
    """The parent cannot forward SIGKILL, so ask the kernel to send it when the parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)


def _exec(command: Sequence[str], environment: Mapping[str, str]) -> None:
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        reason = "command not found" if is_missing else error.strerror
        warn(f"{command[0]}: {reason}")
        os._exit(NOT_FOUND if is_missing else NOT_EXECUTABLE)


def _reap(child: int) -> int | None:
    """The child's status, if it has ended. As a container's first process, we also inherit every orphan."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid in (0, child):
            return status if pid else None


def die_of(number: int) -> NoReturn:
    """Die of the signal that killed the child, with no core file that would overwrite the child's."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os._exit(128 + number)  # a container's first process cannot signal itself
