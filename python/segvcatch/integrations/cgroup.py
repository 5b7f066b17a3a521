"""Reads how many processes of this cgroup the kernel has killed for want of memory."""

from __future__ import annotations

import contextlib
import os


def oom_kills(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int | None:
    """The count so far, or None where no cgroup keeps one."""
    for path in _counter_files(membership, root):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            for line in file:
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
    return None


def _counter_files(membership: str, root: str) -> list[str]:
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
            return [os.path.join(root, "memory", *place, "memory.oom_control") for place in (parts, [])]
        if not controllers:
            files = [os.path.join(root, *parts[:depth], "memory.events") for depth in range(len(parts), -1, -1)]
    return files
