"""Finds the processes below one, in /proc."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator, Mapping, Sequence

from segvcatch.format.job import RECORDER_NAME, SUPERVISOR_NAME

_PARENT = 1


def stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name. Empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def status_fields(pid: int) -> dict[str, list[str]]:
    """The words of each row of /proc/PID/status. Empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            return {name: value.split() for name, _, value in (row.partition(":") for row in file)}
    except OSError:
        return {}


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


def with_descendants(roots: Sequence[int]) -> list[int]:
    """Parents come first. A thread's id stands for its process, and segvcatch's own processes are left out."""
    children = children_by_parent()
    leaders = [int(status_fields(root).get("Tgid", [root])[0]) for root in roots]
    found = dict.fromkeys(pid for leader in leaders for pid in descendants(leader, children))

    def is_of_job(pid: int) -> bool:
        status = status_fields(pid)
        is_zombie = status.get("State", ["Z"])[0] == "Z" and status.get("Threads", ["1"]) == ["1"]
        is_ours = pid == os.getpid() or " ".join(status.get("Name", ())) in (RECORDER_NAME, SUPERVISOR_NAME)
        return not is_ours and (pid in leaders or not is_zombie)

    return list(filter(is_of_job, found))
