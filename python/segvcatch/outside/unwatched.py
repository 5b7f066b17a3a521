"""Whether a job's unwatched processes, of which nothing more can be known, are at work: a compiler, a decoder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from segvcatch.outside.process_tree import children_by_parent, descendants, stat_fields

_CPU_TICKS = slice(11, 15)  # its own, and those of the children that it has reaped
_BUSY_SHARE = 0.05  # of a core. A tracker takes about a fifth of that
_SENSOR = b"segvcatch"
# These wait for a job that runs elsewhere.
_REMOTE_LAUNCHERS = {
    b"srun",
    b"salloc",
    b"sbatch",
    b"mpirun",
    b"mpiexec",
    b"ssh",
    b"pdsh",
    b"docker",
    b"podman",
    b"kubectl",
}


class Sample(NamedTuple):
    time: float
    cpu_seconds: float
    main_threads: dict[int, bytes]  # for each pid, for how long its main thread has run
    waits_for_another_host: bool

    def shows_work_since(self, earlier: Sample, is_awaited: bool) -> bool:
        """Of a child that its parent waits for, any sign of life counts."""
        if is_awaited and (self.waits_for_another_host or self.main_threads != earlier.main_threads):
            return True
        return self.cpu_seconds - earlier.cpu_seconds > 0.015 + _BUSY_SHARE * (self.time - earlier.time)


def sample(pids: Iterable[int], now: float) -> Sample:
    ticks, main_threads = 0, {}
    for pid in pids:
        ticks += sum(map(int, stat_fields(pid)[_CPU_TICKS]))
        main_threads[pid] = _first_word(f"/proc/{pid}/schedstat")
    return Sample(now, ticks / os.sysconf("SC_CLK_TCK"), main_threads, any(map(is_remote_launcher, main_threads)))


def is_remote_launcher(pid: int) -> bool:
    return _first_word(f"/proc/{pid}/comm") in _REMOTE_LAUNCHERS


def is_watched(pid: int) -> bool:
    """Whether it has a sensor's thread."""
    with contextlib.suppress(OSError):
        threads = set(os.listdir(f"/proc/{pid}/task")) - {str(pid)}
        return any(_first_word(f"/proc/{pid}/task/{thread}/comm") == _SENSOR for thread in threads)
    return False


def split_family(root: int) -> tuple[list[int], list[int]]:
    """At and below `root`: the outermost watched processes, and those that are neither watched nor below such a one."""
    children, watched = children_by_parent(), []
    for pid in descendants(root, children):
        if is_watched(pid):
            watched.append(pid)
            children.pop(pid, None)
    return watched, [pid for pid in descendants(root, children) if pid not in watched]


def _first_word(path: str) -> bytes:
    with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
        return file.read().split()[0]
    return b""
