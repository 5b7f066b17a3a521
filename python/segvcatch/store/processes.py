"""What this host's kernel says of a process."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

_STATE, _THREADS, _START_TICKS = 0, 17, 19  # among the fields of /proc/PID/stat that follow the name


class ProcessStatus(NamedTuple):
    start_ticks: int
    has_ended: bool


def process_status(pid: int) -> ProcessStatus:
    """Raises OSError if /proc does not show the process."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    # A process whose main thread has ended shows as a zombie while its other threads run.
    return ProcessStatus(int(fields[_START_TICKS]), fields[_STATE] in (b"Z", b"X") and int(fields[_THREADS]) <= 1)


def exists(pid: int) -> bool:
    """Whether a process here has this pid, even if /proc hides it."""
    try:
        os.getsid(pid)
    except PermissionError:
        return True
    except (OSError, OverflowError, AttributeError):  # Windows has no getsid
        return False
    return pid > 0


def is_running(boot_id: str | None, pid_namespace: int | None, pid: int | None, start_ticks: int | None) -> bool | None:
    """Whether that very process runs, or None if /proc cannot tell: it is of another host, container or user."""
    if pid is None or start_ticks is None or (boot_id, pid_namespace) != own_pid_space():
        return None
    try:
        status = process_status(pid)
    except OSError:
        return None if exists(pid) else False
    return status.start_ticks == start_ticks and not status.has_ended


@cache
def own_pid_space() -> tuple[str, int] | None:
    """The boot and the pid namespace that /proc shows, if they are this process's own."""
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return None
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip(), os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None
