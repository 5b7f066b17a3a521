"""The dump folder."""

from __future__ import annotations

import contextlib
import os
import stat

from segvcatch._settings import spare_folders


def dumps_in(folder: str) -> list[str]:
    """The paths of the `*.json` files directly in `folder`, oldest first. A missing folder has none."""
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith(".json") and entry.is_file():
                    found.append((entry.stat().st_mtime_ns, entry.path))
    return [path for _, path in sorted(found)]


def spares_in_use() -> list[str]:
    """The spare folders that exist and that are this user's alone, as the capture demands of them."""
    if not hasattr(os, "geteuid"):
        return []
    private = []
    for folder in spare_folders():
        with contextlib.suppress(OSError):
            status = os.lstat(folder)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                private.append(folder)
    return private
