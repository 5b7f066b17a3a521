"""Runs a capture in a fork, since a stranger's memory may crash it and a read of it may hang."""

from __future__ import annotations

import ctypes
import math
import os
import resource
import select
import signal
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from segvcatch import _arming
from segvcatch.format.errors import UserError
from segvcatch.format.limits import Unreadable

_PR_SET_PDEATHSIG = 1
_DONE, _FAILED = b"+", b"-"  # the last byte that a worker writes


class WorkerFailed(Exception):
    """Why a worker gave no result."""


class _Worker:
    def __init__(self, work: Callable[[], bytes]) -> None:
        self.pipe, write_end = os.pipe()
        self.pieces: list[bytes] = []
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            _run(work, write_end, parent)
        os.close(write_end)

    def finish(self, is_late: bool) -> bytes | WorkerFailed:
        os.close(self.pipe)
        os.kill(self._pid, signal.SIGKILL)
        # One that hangs in the kernel may never die.
        status = os.waitpid(self._pid, os.WNOHANG if is_late else 0)[1]
        data = b"".join(self.pieces)
        if data.endswith((_DONE, _FAILED)) and not is_late:
            return data[:-1] if data.endswith(_DONE) else WorkerFailed(os.fsdecode(data[:-1]))
        number = os.WTERMSIG(status)
        if is_late or number in (signal.SIGALRM, signal.SIGXCPU):
            return WorkerFailed("reading it did not end in time")
        return WorkerFailed(f"the process that was reading it died ({signal.strsignal(number) if number else 'exit'})")


def run_in_workers(
    works: Sequence[Callable[[], bytes]], seconds: float = math.inf, meanwhile: Callable[[], object] = lambda: None
) -> list[bytes | WorkerFailed]:
    """The result of each. They run side by side, and beside `meanwhile`."""
    deadline, poller = time.monotonic() + seconds, select.poll()
    workers: list[_Worker] = []
    running: dict[int, _Worker] = {}
    try:
        for work in works:
            workers.append(worker := _Worker(work))
            running[worker.pipe] = worker
            poller.register(worker.pipe, select.POLLIN)
        meanwhile()
        while running and (left := deadline - time.monotonic()) > 0:
            for pipe, _ in poller.poll(1000 * min(left, 3600)):
                running[pipe].pieces.append(piece := os.read(pipe, 1 << 20))
                if not piece:
                    poller.unregister(running.pop(pipe).pipe)
    except OSError as error:
        raise UserError(f"no worker process can be started: {error.strerror}") from None
    finally:
        results = [worker.finish(worker.pipe in running) for worker in workers]
    return results


def _run(work: Callable[[], bytes], pipe: int, parent: int) -> NoReturn:
    try:
        _arming.disable()  # its crash is reported here, and is no job's
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        os.setsid()  # Ctrl-Z must not stop it while it holds another process's threads
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            result = work() + _DONE
        except (Unreadable, UserError) as error:
            result = os.fsencode(str(error)) + _FAILED
        except OSError as error:
            result = os.fsencode(error.strerror or str(error)) + _FAILED
        except Exception as error:
            result = f"segvcatch failed with {error!a:.300}; please report this".encode() + _FAILED
        with open(pipe, "wb", closefd=False) as file:
            file.write(result)
    finally:
        os._exit(0)
