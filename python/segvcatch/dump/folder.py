"""The dump folder."""

from __future__ import annotations

import contextlib
import os
import stat

from segvcatch._settings import spare_folders
from segvcatch.dump.errors import UserError

_ROOM_FOR_A_DUMP = 1 << 20


def dumps_in(*folders: str) -> list[str]:
    """The paths of the `*.json` files directly in `folders`, oldest first. A missing folder has none."""
    found = []
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):  # pruned meanwhile, or a broken link
                        if entry.name.endswith(".json") and entry.is_file():
                            found.append((entry.stat().st_mtime_ns, entry.path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise UserError(f"{folder}: {error.strerror}") from None
    return [path for _, path in sorted(found)]


def with_spares(folder: str) -> list[str]:
    """Where a dump that was meant for `folder` may lie: there, or in a spare folder if it cannot be written."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK) and not _is_full(nearest):
        return [folder]
    return list(dict.fromkeys([folder, *spares_in_use()]))


def _is_full(folder: str) -> bool:
    if not hasattr(os, "statvfs"):
        return False
    space = os.statvfs(folder)
    return space.f_blocks > 0 and space.f_bavail * space.f_frsize < _ROOM_FOR_A_DUMP


def newest(folder: str) -> str:
    """The path of the latest dump that was meant for `folder`, or raise UserError."""
    if paths := dumps_in(*with_spares(folder)):
        return paths[-1]
    spare = dumps_in(*spares_in_use())
    hint = (
        f"the latest in a spare folder is {spare[-1]}" if spare else "name a dump, or set SEGVCATCH_DIR as the job did"
    )
    raise UserError(f"{folder} has no dumps; {hint}")


def may_be_over(folder: str, max_dumps: int, max_bytes: int) -> bool:
    """Whether the folder can be over its limits, judged without opening a file."""
    count = size = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.name.endswith(".json"):
                    count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
    return count > max_dumps or size > max_bytes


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
