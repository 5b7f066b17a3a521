"""Asks the kernel how a process ended whose socket closed with no goodbye."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
import time
from typing import Any

from segvcatch.outside.process_tree import stat_fields
from segvcatch.supervisor import cgroup

_STATE, _FLAGS, _START_TICKS, _EXIT_CODE = 0, 6, 19, 49  # among the fields of /proc/PID/stat that follow the name
_IS_DYING = 0x4 | 0x400  # PF_EXITING, PF_SIGNALED
# From Linux 6.15, a pidfd tells the status of a process that has been reaped.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_PIDFD_INFO = struct.Struct("Q52xi")  # the mask, and the wait status
_SECONDS_TO_DIE = 0.05


def signal_name(number: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return f"SIGRTMIN+{number - signal.SIGRTMIN}" if number > signal.SIGRTMIN else f"signal {number}"


class Coroner:
    """Keeps, for each process, what can be had only while it lives."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, bytes, int | None, tuple[str, ...]]] = {}
        self._explained: dict[tuple[str, ...], int] = {}  # by cgroup: up to which count its kills have a victim

    def admit(self, number: int, pid: int) -> None:
        pidfd = None
        with contextlib.suppress(OSError, AttributeError):
            pidfd = os.pidfd_open(pid)
        start = b"".join(stat_fields(pid)[_START_TICKS : _START_TICKS + 1])
        self._known[number] = pid, start, pidfd, tuple(cgroup.oom_kill_files(f"/proc/{pid}/cgroup"))

    def dismiss(self, number: int) -> None:
        if (pidfd := self._known.pop(number)[2]) is not None:
            os.close(pidfd)

    def examine(self, number: int, earlier_oom_kills: int | None) -> dict[str, Any]:
        """The journal's entry, but for its time. `earlier_oom_kills` is the count in the process's last state."""
        pid, start, pidfd, files = self._known[number]
        if _is_running(pid, start):
            time.sleep(_SECONDS_TO_DIE)  # its main thread may not have taken the signal yet
            if _is_running(pid, start):
                return {"how": "left"}  # by an exec that went round libc
        status = _status_of_zombie(pid, start)
        status = _status_of_reaped(pidfd) if status is None else status
        if status is not None and os.WIFEXITED(status):
            return {"how": "exit", "status": os.WEXITSTATUS(status)}
        if status is not None and os.WTERMSIG(status) != signal.SIGKILL:
            return {"how": "signal", "signal": signal_name(os.WTERMSIG(status))}
        if earlier_oom_kills is None or (count := cgroup.first_count(files)) is None:
            return {"how": "kill"}
        explained = max(earlier_oom_kills, self._explained.get(files, 0))
        self._explained[files] = min(explained + 1, max(count, explained))
        return {"how": "kill", "oom_kill": count > explained}


def _fields(pid: int, start: bytes) -> list[bytes]:
    fields = stat_fields(pid)
    return fields if len(fields) > _EXIT_CODE and fields[_START_TICKS] == start else []


def _is_running(pid: int, start: bytes) -> bool:
    if not (fields := _fields(pid, start)) or fields[_STATE] in b"ZX" or int(fields[_FLAGS]) & _IS_DYING:
        return False
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:  # it may sleep in a driver
        pending = (line.split()[1] for line in file if line.startswith((b"SigPnd:", b"ShdPnd:")))
        return not any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in pending)
    return False


def _status_of_zombie(pid: int, start: bytes) -> int | None:
    if not (fields := _fields(pid, start)):
        return None
    # The field is also 0 until the process is dead, and for a reader who may not see it.
    is_shown = fields[_STATE] == b"Z" and os.path.exists(f"/proc/{pid}/ns/pid")
    return int(fields[_EXIT_CODE]) or (0 if is_shown else None)


def _status_of_reaped(pidfd: int | None) -> int | None:
    with contextlib.suppress(OSError):
        if pidfd is not None:
            mask, status = _PIDFD_INFO.unpack(
                fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            )
            return int(status) if mask & _PIDFD_INFO_EXIT else None
    return None
