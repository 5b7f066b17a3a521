"""Finds out which files of a dump folder are ours, and of which bug and job each dump is.

In a crash loop every reporter finds the folder at its limit. So what was learned is kept in an index, and each reads
only the dumps that are new.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
import zlib
from dataclasses import asdict, dataclass, fields
from typing import Literal

from segvcatch import __version__
from segvcatch.delivery.state import identity, state_folder
from segvcatch.format.errors import ContentError, DumpError
from segvcatch.format.file_names import RECORD_SUFFIX, is_dump_name, is_partial_name
from segvcatch.jobs.failures import Failure, stored_failure
from segvcatch.store.folder import own_files
from segvcatch.store.reading import read_bytes
from segvcatch.store.skimming import skim_file
from segvcatch.store.writing import replace_file

_KNOWN_EVENTS = ("crash", "exception", "terminated", "hang", "snapshot", "killed")


@dataclass
class Contents:
    # "unread" may be a good dump: there was no time or memory to read it, or its format or event is a later release's.
    kind: Literal["dump", "unreadable", "unread", "partial"]
    id: str = ""
    failure: Failure | None = None  # of a dump or record

    @property
    def is_final(self) -> bool:
        """Whether reading the same file again would give the same."""
        return self.kind in ("dump", "unreadable") and not (self.failure and self.failure.is_alive)


@dataclass
class StoredFile:
    path: str
    size: int
    modified: float
    contents: Contents


def inventory(folder: str, deadline: float, *, remember: bool) -> list[StoredFile]:
    """Our files directly in `folder`, the least recently written first."""
    index_path = os.path.join(state_folder(folder), "index")
    known, index, files = _read_index(index_path), {}, []
    # Records come last: a running job has many, which must be read anew each time, and which cannot be removed.
    for name, status in sorted(own_files(folder).items(), key=lambda entry: entry[0].endswith(RECORD_SUFFIX)):
        path = os.path.join(folder, name)
        # The reporter replaces a dump when it adds the names, and that changes all three.
        version = f"{name}/{status.st_ino}/{status.st_size}/{status.st_mtime_ns}"
        contents = known.get(version) or _read(path, deadline)
        if contents.is_final:
            index[version] = contents
        if contents.failure:
            contents.failure.path = path
        # Of a file that does not read as a dump, only the name can say that it is ours.
        if contents.id or contents.kind == "partial" or is_dump_name(name):
            files.append(StoredFile(path, status.st_size, status.st_mtime, contents))
    if remember and index.keys() != known.keys():
        body = json.dumps({version: asdict(contents) for version, contents in index.items()}).encode()
        with contextlib.suppress(OSError):
            replace_file(index_path, _header(body) + b"\n" + body)
    return sorted(files, key=lambda stored: stored.modified)


def _read(path: str, deadline: float) -> Contents:
    if is_partial_name(os.path.basename(path)):
        return Contents("partial")
    if time.monotonic() >= deadline:
        return Contents("unread")
    try:
        dump = skim_file(path)
    except ContentError:
        return Contents("unreadable")
    except DumpError:
        return Contents("unread")
    if dump.id != identity(dump):  # another program's, however much it looks like a dump, or else damaged
        return Contents("unreadable")
    if dump.event.kind not in _KNOWN_EVENTS:
        return Contents("unread", dump.id)
    return Contents("dump", dump.id, stored_failure(dump, path, wait=deadline == math.inf))


def _header(body: bytes) -> bytes:
    """The index decides what is deleted, so it is believed only if it is undamaged and has this release's layout."""
    return f"{__version__} {','.join(field.name for field in fields(Failure))} {zlib.crc32(body):08x}".encode()


def _read_index(path: str) -> dict[str, Contents]:
    try:
        header, _, body = read_bytes(path).partition(b"\n")
    except DumpError:
        return {}
    if header != _header(body):
        return {}
    return {
        version: Contents(row["kind"], row["id"], row["failure"] and Failure(**row["failure"]))
        for version, row in json.loads(body).items()
    }
