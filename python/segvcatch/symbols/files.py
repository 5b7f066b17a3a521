"""Opens files whose paths come from a dump, which may come from anyone."""

from __future__ import annotations

import os
import stat
from typing import BinaryIO

_FLAGS = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


def is_local(path: str) -> bool:
    """Windows connects to another machine as soon as a path such as //host/share is looked at."""
    return os.name != "nt" or not path.replace("\\", "/").startswith("//")


def status_of(path: str) -> os.stat_result | None:
    """The status of an ordinary file that holds something. Those in /proc, which may block, have size 0."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) and status.st_size else None


def open_regular(path: str) -> BinaryIO | None:
    """Open an ordinary file. A pipe or a device is not even opened, since that alone can block or have effects."""
    if not status_of(path):
        return None
    try:
        descriptor = os.open(path, _FLAGS)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def read_regular(path: str, limit: int) -> bytes:
    """The first `limit` bytes of an ordinary file, or nothing if it cannot be read."""
    if not (file := open_regular(path)):
        return b""
    with file:
        try:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))
        except OSError:
            return b""


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []
