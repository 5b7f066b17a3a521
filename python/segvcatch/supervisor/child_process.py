"""Runs a command as a child, transparently: it gets our streams and signals, and we exit with its status."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

from segvcatch.format.job import SUPERVISOR_NAME
from segvcatch.report.terminal import warn
from segvcatch.supervisor.deepspeed import for_deepspeed

NOT_EXECUTABLE, NOT_FOUND = 126, 127  # as in a shell
# These must stop and continue this process too, or the shell never sees Ctrl-Z.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SLOW_EXIT_SECONDS = 3
_GROUP_SIGNAL_SECONDS = 0.02  # Slurm and systemd signal a job's processes one after another
_WITNESS_SECONDS = 2
_FIRST_CHECK_SECONDS, _MOST_SECONDS_BETWEEN_CHECKS = 2, 30

# It has a name and a command line of its own, so that `pkill segvcatch` and `pkill python` leave it out.
_WITNESS = """\
import _signal, posix
try: posix.write(posix.open("/proc/self/comm", posix.O_WRONLY), b"signal-witness")
except OSError: pass
while asked := posix.read(0, 1):
    is_pending = asked[0] in _signal.sigpending()
    if is_pending: _signal.sigwait(asked)
    posix.write(1, bytes([is_pending]))"""


class _SignalWitness:
    """An idle process beside the child, which inherits our blocked signals and says which of them it has received.

    A signal that reaches it too was sent to the whole group, so the child has it already. Passing it on would make
    one Ctrl-C or one notice of preemption into two.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_WITNESS_SECONDS)
        command = [os.path.realpath(sys.executable), "-ISc", _WITNESS]
        with theirs, contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL
            )

    def has_received(self, number: int) -> bool:
        time.sleep(_GROUP_SIGNAL_SECONDS)
        try:
            self._socket.send(bytes([number]), getattr(socket, "MSG_NOSIGNAL", 0))
            return self._socket.recv(1) == b"\1"
        except OSError:  # from now on, every signal is passed on
            self._socket.close()
            return False

    def close(self) -> None:
        self._socket.close()
        if self._process:
            with self._process as process:
                process.kill()


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    check: Callable[[int], bool],
    on_slow_exit: Callable[[], None] | None,
    on_start: Callable[[int], None] | None,
) -> int:
    """Run `command` to its end, and return its exit status, or minus the signal that killed it.

    `check` is called with its pid, ever more seldom, for as long as it returns True.
    `on_slow_exit` is called if the command is still there a few seconds after a SIGTERM or Ctrl-C. It must not block.
    Nor must `on_start`, which gets its pid.
    """
    if sys.platform == "linux":  # a rank whose parent is called "python" would pass for that parent's helper
        ctypes.CDLL(None).prctl(_PR_SET_NAME, SUPERVISOR_NAME.encode())
    watched = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL, signal.SIGSTOP}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, the status would be lost
    parent, environment = os.getpid(), for_deepspeed(command, environment)
    if not (child := os.fork()):
        try:
            die_with_parent(parent)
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
    if on_start:
        on_start(child)
    with contextlib.closing(_SignalWitness()) as witness:
        started = time.monotonic()
        next_check = started + _FIRST_CHECK_SECONDS if sys.platform == "linux" else math.inf
        slow_exit = math.inf
        while True:
            now = time.monotonic()
            if now >= next_check:
                next_check = now + min(now - started, _MOST_SECONDS_BETWEEN_CHECKS) if check(child) else math.inf
            if now >= slow_exit and on_slow_exit:
                on_slow_exit()
                slow_exit = math.inf
            number = _next_signal(watched, min(next_check, slow_exit) - now)
            if number in (signal.SIGTERM, signal.SIGINT) and on_slow_exit:
                slow_exit = min(slow_exit, time.monotonic() + _SLOW_EXIT_SECONDS)
            if number == signal.SIGCHLD:
                if (status := _reap(child)) is not None:
                    return os.waitstatus_to_exitcode(status)
            elif number:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if not (witness.has_received(number) and os.getpgid(child) == os.getpgrp()):
                        os.kill(child, number)


def _next_signal(numbers: Iterable[int], seconds: float) -> int | None:
    if seconds == math.inf:
        return signal.sigwait(numbers)
    received = signal.sigtimedwait(numbers, seconds)
    return received.si_signo if received else None


def die_with_parent(parent: int) -> None:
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
