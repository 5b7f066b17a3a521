"""Reads this cgroup's limit on memory, and how many of its processes the kernel has killed because of one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

_MEMBERSHIP, _ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"


def oom_kills(membership: str = _MEMBERSHIP, root: str = _ROOT) -> int | None:
    """The count so far, or None where no cgroup keeps one."""
    return first_count(oom_kill_files(membership, root))


def oom_kill_files(membership: str, root: str = _ROOT) -> list[str]:
    """The files that may have the count for a process. `membership` is its /proc/PID/cgroup."""
    return _files(membership, root, "memory.oom_control", "memory.events")


def first_count(paths: Iterable[str]) -> int | None:
    for path in paths:
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            for line in file:
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
    return None


def memory_limit() -> int:
    """The machine's memory in bytes, or the lowest limit of this cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _files(_MEMBERSHIP, _ROOT, "memory.limit_in_bytes", "memory.max"):
        with contextlib.suppress(OSError, ValueError), open(path) as file:  # "max" stands for none
            limits.append(int(file.read()))
    return min(limits)


def _files(membership: str, root: str, version_1_name: str, version_2_name: str) -> list[str]:
    """Nearest first. A container may have only its own part of the tree mounted, and then that is the root."""
    try:
        with open(membership, errors="surrogateescape") as file:
            entries = [line.rstrip("\n").split(":", 2) for line in file]
    except OSError:
        return []
    files = []
    for _, controllers, group in entries:
        parts = group.strip("/").split("/")
        if "memory" in controllers.split(","):  # version 1, whose counts do not include those of children
            return [os.path.join(root, "memory", *place, version_1_name) for place in (parts, [])]
        if not controllers:
            files = [os.path.join(root, *parts[:depth], version_2_name) for depth in range(len(parts), -1, -1)]
    return files
