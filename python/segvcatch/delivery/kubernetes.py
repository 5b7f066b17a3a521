"""Puts the crash into the container's termination log, which `kubectl describe pod` shows."""

from __future__ import annotations

import os

VARIABLE = "SEGVCATCH_TERMINATION_LOG"
DEFAULT_PATH = "/dev/termination-log"
# The kubelet reads only the last 4096 bytes, so writing more would cut off the first crash's summary.
LOG_BYTES = 4096
_FIRST_CRASH_BYTES = 3072
# It then shares 12 KB equally among the pod's containers, and keeps the start of each message. This is one of twelve.
_HEAD_BYTES = 1024
_MIN_SUMMARY_BYTES = 256
_GAP = b" ... "


def log_path() -> str | None:
    """The termination log, if this container has one. The kubelet makes the file, and mounts it."""
    path = os.environ.get(VARIABLE) or DEFAULT_PATH
    return path if os.path.isfile(path) else None


def write_log(summary: str, details: str) -> None:
    """Add the summary and the last line of `details`, which names the dump, to the log while there is room.

    The container's first crash also gets the rest of `details`, which is its stack.
    """
    if not (path := log_path()):
        return
    *stack, full_report = (f"{line}\n".encode() for line in details.split("\n"))
    message = _shorten(summary, max(_HEAD_BYTES - len(full_report), _MIN_SUMMARY_BYTES)) + full_report
    with open(path, "ab", buffering=0) as log:
        used = os.fstat(log.fileno()).st_size
        if not used:
            # The stack ends with the fault, so its outermost frames are dropped first.
            while stack and len(message) + sum(map(len, stack)) > _FIRST_CRASH_BYTES:
                del stack[0]
            message += b"".join(stack)
        if used + len(message) <= LOG_BYTES:
            log.write(message)


def _shorten(summary: str, size: int) -> bytes:
    """A line of at most `size` bytes. The rank is near its start and the cause at its end, so the middle is cut."""
    line = f"{summary}\n".encode()
    if len(line) <= size:
        return line
    half = (size - len(_GAP)) // 2
    return (line[:half] + _GAP + line[-half:]).decode(errors="ignore").encode()
