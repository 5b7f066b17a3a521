"""Has a process of its own do the supervisor's work on the dump folder, which can stall for ever.

It has none of the job's streams, which it could then keep open, and prints through a pipe.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Callable
from typing import NoReturn

_POLL_SECONDS = 0.05


def relay(work: Callable[[], None], seconds: float) -> bool:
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
        keep_only_stderr()
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
        signal.alarm(math.ceil(seconds) + 1)  # in case its parent is gone by then
        work()
    finally:
        os._exit(0)


def keep_only_stderr() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(null, descriptor)
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor != null:
                os.dup2(null, descriptor, inheritable=False)  # an object may yet close it, so its number stays taken
