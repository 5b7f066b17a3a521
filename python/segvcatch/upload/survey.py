"""Finds out which files of a dump folder are our dumps, and of which bug and job.

In a crash loop every reporter finds the folder at its limit. So what was learned is kept in an index, and each reads
only the dumps that are new.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from dataclasses import astuple, dataclass
from typing import Any

from segvcatch import __version__
from segvcatch.dump.errors import DumpError
from segvcatch.dump.skimming import skim_file
from segvcatch.dump.writing import replace_file
from segvcatch.triage.failures import Failure, failure_of
from segvcatch.upload.state import identity, state_folder


@dataclass
class Stored:
    id: str
    size: int
    failure: Failure


def survey(folder: str, deadline: float, *, remember: bool) -> list[Stored]:
    """Our dumps in `folder`, oldest first. Those that there was no time to read are left out."""
    index_path = os.path.join(state_folder(folder), "index")
    known, index = _read_index(index_path), {}
    for name, status in _own_files(folder):
        # The reporter replaces a dump when it adds the names, and that changes all three.
        version = f"{name}/{status.st_ino}/{status.st_size}/{status.st_mtime_ns}"
        if version in known:
            index[version] = known[version]
        elif time.monotonic() < deadline:
            index[version] = _read(os.path.join(folder, name), status.st_size)
    if remember and index.keys() != known.keys():
        rows = {version: stored and astuple(stored) for version, stored in index.items()}
        with contextlib.suppress(OSError):
            replace_file(index_path, json.dumps({__version__: rows}).encode())
    dumps = []
    for version, stored in index.items():
        if stored:
            stored.failure.path = os.path.join(folder, version.partition("/")[0])
            dumps.append(stored)
    return sorted(dumps, key=lambda stored: (stored.failure.time, stored.failure.path))


def _own_files(folder: str) -> list[tuple[str, os.stat_result]]:
    """A link, or another user's file, is not ours whatever it holds."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(os.listdir(folder)):
            with contextlib.suppress(OSError):
                if name.endswith(".json") and is_own_file(status := os.lstat(os.path.join(folder, name))):
                    found.append((name, status))
    return found


def is_own_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and (not hasattr(os, "geteuid") or status.st_uid == os.geteuid())


def _read(path: str, size: int) -> Stored | None:
    try:
        dump = skim_file(path)
    except DumpError:
        return None
    # A file with no id of ours is another program's, however much it looks like a dump.
    return Stored(dump.id, size, failure_of(dump, "")) if dump.id == identity(dump) else None


def _read_index(path: str) -> dict[str, Stored | None]:
    try:
        with open(path, "rb") as file:
            rows: dict[str, Any] = json.load(file)[__version__]
        return {version: row and Stored(row[0], row[1], Failure(*row[2])) for version, row in rows.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
