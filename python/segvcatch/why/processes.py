"""Starts the processes of a run, and ends them all, however they have detached themselves."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import IO

from segvcatch.outside.process_tree import children_by_parent, descendants, stat_fields
from segvcatch.supervisor.child_process import die_with_parent
from segvcatch.why import landlock, namespaces

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_CHILD_SUBREAPER = 36
_RESIDENT_PAGES = 21
_KILL_SECONDS = 10  # a process that is stuck in the kernel is left after that


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start(
    command: Sequence[str],
    environment: Mapping[str, str],
    output: IO[bytes],
    *,
    stack_bytes: int = 0,
    folder: str | None = None,
    confine: Callable[[], None] | None = None,
    channel: int | None = None,
) -> subprocess.Popen[bytes]:
    """It has a session of its own, so that Ctrl-C reaches only us. It writes no core file."""
    parent = os.getpid()

    def prepare() -> None:
        die_with_parent(parent)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if stack_bytes:
            resource.setrlimit(resource.RLIMIT_STACK, (stack_bytes, resource.getrlimit(resource.RLIMIT_STACK)[1]))
        if confine:
            with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")
            confine()

    return subprocess.Popen(
        command,
        env=environment,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=() if channel is None else (channel,),
        start_new_session=True,
        preexec_fn=prepare,
    )


def find_confinement(folder: str) -> Callable[[], None] | None:
    """What keeps a process that calls it from changing anything outside `folder`, if this machine has a way."""
    confine = functools.partial((landlock if landlock.version() else namespaces).confine, folder)
    if not (child := os.fork()):
        try:
            confine()
            os._exit(0)
        finally:
            os._exit(1)
    return None if os.waitpid(child, 0)[1] else confine


def reap_orphans(spared: Collection[int]) -> None:
    """A long job may leave many."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid not in spared:
            os.waitpid(ended.si_pid, 0)


def is_running(pid: int) -> bool:
    return stat_fields(pid)[:1] not in ([], [b"Z"])


def largest_resident_bytes() -> int:
    """Of the processes below ours."""
    found = (stat_fields(pid) for pid in descendants(os.getpid(), children_by_parent()))
    return max(int(fields[_RESIDENT_PAGES]) for fields in found if fields) * resource.getpagesize()


def end_all(spared: Collection[int] = (), grace: float = 0) -> None:
    """Every process below ours, but for `spared`. With a `grace`, they get SIGTERM first."""
    with uninterrupted():
        if grace and _signal_all(signal.SIGTERM, spared):
            _repeat(0, spared, grace)
        _repeat(signal.SIGKILL, spared, _KILL_SECONDS)


def _repeat(number: int, spared: Collection[int], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while _signal_all(number, spared) and time.monotonic() < deadline:
        time.sleep(0.005)


def _signal_all(number: int, spared: Collection[int]) -> bool:
    """Returns whether there was any."""
    found = set(descendants(os.getpid(), children_by_parent())) - {os.getpid(), *spared}
    for pid in found:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
            os.waitpid(pid, os.WNOHANG)
    return bool(found)
