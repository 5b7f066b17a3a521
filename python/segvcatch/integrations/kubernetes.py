"""Puts the crash into the container's termination log, which `kubectl describe pod` shows."""

from __future__ import annotations

import os

from segvcatch.dump.model import Dump

VARIABLE = "SEGVCATCH_TERMINATION_LOG"
DEFAULT_PATH = "/dev/termination-log"
# The kubelet keeps only the last 4096 bytes, so writing more would cut off the first crash's summary.
LOG_BYTES = 4096
_FIRST_CRASH_BYTES = 3072


def log_path() -> str | None:
    """The termination log, if this container has one. The kubelet makes the file, and mounts it."""
    path = os.environ.get(VARIABLE) or DEFAULT_PATH
    return path if os.path.isfile(path) else None


def tell(_dump: Dump, summary: str, details: str) -> None:
    """Add the summary to the log while there is room. The container's first crash also gets its details."""
    if not (path := log_path()):
        return
    with open(path, "ab", buffering=0) as log:
        used = os.fstat(log.fileno()).st_size
        message = summary.encode()[: _FIRST_CRASH_BYTES // 2].decode(errors="ignore").encode() + b"\n"
        if not used:
            # The details end with the fault and the dump's path, so it is their start that gives way.
            lines = [line.encode() + b"\n" for line in details.splitlines()]
            while len(message) + sum(map(len, lines)) > _FIRST_CRASH_BYTES:
                del lines[0]
            message += b"".join(lines)
        if used + len(message) <= LOG_BYTES:
            log.write(message)
