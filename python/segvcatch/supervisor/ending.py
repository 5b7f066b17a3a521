"""Ends some processes of this host, and all below them: SIGTERM first, and SIGKILL for those that stay."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterable

from segvcatch.outside.process_tree import children_by_parent, descendants
from segvcatch.outside.unwatched import is_remote_launcher
from segvcatch.store.processes import process_status

PAUSE_SECONDS = 0.1  # between two calls of `advance`
_KILL_SECONDS = 5  # after which one that sleeps in the kernel is left behind


class Ending:
    """`first` get SIGTERM at once. The others may serve the `awaited` while those save their work, and get it later."""

    def __init__(self, roots: Iterable[int], first: Iterable[int], awaited: Collection[int], grace: float) -> None:
        self._awaited, self._kill_time = set(awaited), time.monotonic() + grace
        self._starts = {pid: start for pid in roots if (start := _start_of(pid)) is not None}
        self._signalled = set(awaited)  # by us, or by whoever ends those
        self._look()
        self._terminate(first)

    def advance(self) -> bool:
        """Returns whether it is over."""
        self._look()
        late = time.monotonic() - self._kill_time
        if late >= 0:
            self._send(self._starts, signal.SIGKILL)
        elif self._awaited.isdisjoint(self._starts):
            # srun and the like would kill the ranks on other hosts at once. They end by themselves with those.
            self._terminate([pid for pid in self._starts.keys() - self._signalled if not is_remote_launcher(pid)])
        return not self._starts or late > _KILL_SECONDS

    def _look(self) -> None:
        """Forget those that are gone, and take in new children. Our own processes may be among those, below PID 1."""
        children = children_by_parent()
        ours = {os.getppid(), *descendants(os.getpid(), children)}
        living = [pid for pid, start in self._starts.items() if _start_of(pid) == start]
        starts = {
            pid: _start_of(pid) for pid in {each for root in living for each in descendants(root, children)} - ours
        }
        self._starts = {pid: start for pid, start in starts.items() if start is not None}

    def _terminate(self, pids: Iterable[int]) -> None:
        self._signalled.update(pids := list(pids))
        self._send(pids, signal.SIGTERM)
        self._send(pids, signal.SIGCONT)

    def _send(self, pids: Iterable[int], number: int) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                if pid in self._starts and _start_of(pid) == self._starts[pid]:
                    os.kill(pid, number)


def _start_of(pid: int) -> int | None:
    """It tells a process from a later one with the same pid. None if it has ended."""
    with contextlib.suppress(OSError, IndexError):
        status = process_status(pid)
        return None if status.has_ended else status.start_ticks
    return None
