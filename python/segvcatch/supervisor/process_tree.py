"""Finds the processes below one, in /proc."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator, Mapping

_PARENT = 1


def stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name. Empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def parent_of(pid: int) -> int:
    """0 if it has none, or is gone."""
    return int(fields[_PARENT]) if (fields := stat_fields(pid)) else 0


def children_by_parent() -> dict[int, list[int]]:
    children = collections.defaultdict(list)
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            children[parent_of(int(name))].append(int(name))
    return children


def descendants(root: int, children: Mapping[int, list[int]]) -> Iterator[int]:
    """`root` comes first."""
    waiting, seen = [root], set()
    while waiting:
        if (pid := waiting.pop()) not in seen:  # a pid can be used again while /proc is read
            seen.add(pid)
            yield pid
            waiting += children.get(pid, [])
