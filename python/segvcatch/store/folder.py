"""Finds the dumps of a dump folder, for every command."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable

from segvcatch._settings import spare_folders
from segvcatch.format.errors import UserError
from segvcatch.format.file_names import (
    READABLE_SUFFIXES,
    RECORD_SUFFIX,
    SUFFIX,
    is_call_name,
    is_journal,
    is_journal_name,
    is_partial_name,
)
from segvcatch.format.limits import CORE_HEAD_BYTES

_ROOM_FOR_A_DUMP = 1 << 20


def find_dumps(folder: str, on_error: Callable[[OSError], object] | None = None, with_cores: bool = False) -> list[str]:
    """The paths of the files at and below `folder` that may be dumps or journals, by name. A missing one has none.

    Hidden subfolders and links to folders are not entered. `on_error` hears of each subfolder that cannot be listed.
    """

    def note(error: OSError) -> None:
        if isinstance(error, (FileNotFoundError, NotADirectoryError)):
            return
        if error.filename == folder:
            raise UserError(f"{folder}: {error.strerror}")
        if on_error:
            on_error(error)

    found: list[str] = []
    for parent, subfolders, names in os.walk(folder, onerror=note):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += (os.path.join(parent, name) for name in sorted(names) if name.endswith(READABLE_SUFFIXES))
        if with_cores:
            found += filter(is_core_file, (os.path.join(parent, name) for name in sorted(names) if _may_be_core(name)))
    return found


def _may_be_core(name: str) -> bool:
    """The kernel's pattern for the name is free, but nearly always has that word or the pid."""
    return bool(re.search(r"core|\d{2}$|\.(dump|zst)$", name, re.IGNORECASE))


def is_core_file(path: str) -> bool:
    """One that may not be opened counts by its name, so that its reader says why."""
    if path.endswith(READABLE_SUFFIXES) or not os.path.isfile(path):
        return False
    from segvcatch.store.unpacking import starts_core

    try:
        with open(path, "rb") as file:
            return starts_core(file.read(CORE_HEAD_BYTES))
    except OSError:
        return os.path.basename(path).partition(".")[0] == "core"


def dumps_in(*folders: str, on_error: Callable[[OSError], object] | None = None) -> list[str]:
    """The regular files among what `find_dumps` finds in `folders`, oldest first."""
    times = {}
    for path in (path for folder in folders for path in find_dumps(folder, on_error)):
        with contextlib.suppress(OSError):  # pruned meanwhile, or a broken link
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                times[path] = status.st_mtime_ns
    return sorted(times, key=lambda path: (times[path], path))


def with_spares(folder: str) -> list[str]:
    """Where a dump that was meant for `folder` may lie: there, or in a spare folder if it cannot be written."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    is_writable = os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK) and not _is_full(nearest)
    spares = spares_in_use()
    if is_writable and not any(_has_moved_to(spare, folder) for spare in spares):
        return [folder]
    return list(dict.fromkeys([folder, *spares]))


def _has_moved_to(spare: str, folder: str) -> bool:
    """Whether a recorder began its journal in `folder`, and had to go on in `spare`."""
    with contextlib.suppress(OSError):
        if journals := tuple(filter(is_journal, os.listdir(spare))):
            return any(name.startswith(journals) for name in os.listdir(folder))
    return False


def _is_full(folder: str) -> bool:
    if not hasattr(os, "statvfs"):
        return False
    space = os.statvfs(folder)
    return space.f_blocks > 0 and space.f_bavail * space.f_frsize < _ROOM_FOR_A_DUMP


def own_files(folder: str) -> dict[str, os.stat_result]:
    """By name, this user's files directly in `folder` that may be dumps or journals, whole or partial. No links."""
    return _own(
        folder, lambda name: name.endswith((SUFFIX, RECORD_SUFFIX)) or is_journal_name(name) or is_partial_name(name)
    )


def own_calls(folder: str) -> dict[str, os.stat_result]:
    """Likewise, the saved calls."""
    return _own(folder, is_call_name)


def _own(folder: str, is_wanted: Callable[[str], bool]) -> dict[str, os.stat_result]:
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for name in filter(is_wanted, sorted(os.listdir(folder))):
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                if stat.S_ISREG(status.st_mode) and (not hasattr(os, "geteuid") or status.st_uid == os.geteuid()):
                    found[name] = status
    return found


def may_be_over(folder: str, max_dumps: int, max_bytes: int) -> bool:
    """Whether the folder can be over its limits, judged without opening a file."""
    files = own_files(folder)
    statuses = [*files.values(), *own_calls(folder).values()]
    return len(files) > max_dumps or sum(status.st_size for status in statuses) > max_bytes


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
