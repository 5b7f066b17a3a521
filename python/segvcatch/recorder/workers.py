"""Forks of the recorder, for work that may be slow, hang or take much memory. They have its modules loaded already."""

from __future__ import annotations

import collections
import contextlib
import gc
import math
import os
import pickle
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from segvcatch.recorder.loop import Loop

Environment = Mapping[bytes, bytes]


def fork(work: Callable[[], object], environment: Environment | None, seconds: float, streams: Sequence[int]) -> int:
    """Run `work` in a child whose stdout and stderr are `streams`. Without an environment, it keeps the recorder's."""
    if pid := os.fork():
        return pid
    try:
        gc.disable()  # or it would copy every page, and close descriptors twice
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.alarm(math.ceil(seconds))
        for descriptor, stream in enumerate(streams, 1):
            os.dup2(stream, descriptor)
        # The journal's lock and the sensors' connections must end with the recorder.
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if int(name) > 2:
                    os.close(int(name))
        # If memory runs out, the kernel must choose this before any of the job's processes.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        if environment is not None and environment != os.environb:
            for variable in os.environb.keys() - environment.keys():
                del os.environb[variable]
            os.environb.update({name: value for name, value in environment.items() if os.environb.get(name) != value})
        work()
    finally:
        os._exit(0)


def kill(pid: int) -> None:
    """Only before `reap` has been called, while the pid is still that child's."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


@dataclass
class Task:
    work: Callable[[], Any]  # its result must be picklable
    done: Callable[[Any], object]  # gets that result, or None if the work failed or ran out of time
    environment: Environment | None
    seconds: float
    output: bytearray = field(default_factory=bytearray)


class Reaper:
    """A child that hangs in a file system cannot be waited for."""

    def __init__(self) -> None:
        self._children: list[int] = []

    def add(self, pid: int) -> None:
        self._children.append(pid)

    def reap(self) -> None:
        self._children = [pid for pid in self._children if os.waitpid(pid, os.WNOHANG)[0] == 0]


class Lane:
    """Runs tasks one at a time, so that a whole host's ranks take no more memory than one."""

    def __init__(self, loop: Loop, reaper: Reaper) -> None:
        self._loop, self._reaper = loop, reaper
        self._tasks: collections.deque[Task] = collections.deque()
        self._running: tuple[int, int, float] | None = None  # the pid, its output, and when it is given up

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def add(self, task: Task) -> None:
        self._tasks.append(task)
        self.check()

    def check(self) -> None:
        if self._running and time.monotonic() > self._running[2]:
            self._finish()
        while self._tasks and not self._running:
            try:
                self._start(self._tasks[0])
            except OSError:  # no process or descriptor is left
                self._tasks.popleft().done(None)

    def _start(self, task: Task) -> None:
        def work() -> None:
            with open(1, "wb") as output:
                pickle.dump(task.work(), output)

        reader, writer = os.pipe()
        try:
            pid = fork(work, task.environment, task.seconds, [writer])
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._running = pid, reader, time.monotonic() + task.seconds + 1
        self._loop.watch(reader, self._read)

    def _read(self) -> None:
        assert self._running
        if data := os.read(self._running[1], 1 << 20):
            self._tasks[0].output += data
        else:
            self._finish()
            self.check()

    def _finish(self) -> None:
        assert self._running
        (pid, reader, _), self._running = self._running, None
        self._loop.forget(reader)
        os.close(reader)
        kill(pid)
        self._reaper.add(pid)
        task, result = self._tasks.popleft(), None
        with contextlib.suppress(pickle.UnpicklingError, EOFError):
            result = pickle.loads(task.output)
        task.done(result)
