"""Finds out which files of a dump folder are ours, and what each says of its run.

In a crash loop every reporter finds the folder at its limit. So what was learned is kept in an index, and each reads
only the files that are new.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from segvcatch import __version__
from segvcatch.delivery.state import identity, own_state_file
from segvcatch.format.errors import ContentError, DumpError
from segvcatch.format.file_names import is_dump_name, is_journal, is_partial_name
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.store.folder import own_files
from segvcatch.store.journal_head import JournalHead, read_head
from segvcatch.store.journals import read_journal
from segvcatch.store.liveness import is_archived, running_journals
from segvcatch.store.reading import read_bytes
from segvcatch.store.skimming import skim_file
from segvcatch.store.writing import replace_file

_KNOWN_EVENTS = ("crash", "exception", "terminated", "hang", "snapshot", "killed", "exited")


@dataclass
class Contents:
    # "unread" may be a good file: there was no memory to read it, or its format or event is a later release's. For a
    # "late" one there was no time. A "named" one is a dump whose journal has its brief, which stands in for it.
    kind: Literal["dump", "journal", "named", "unreadable", "unread", "late", "partial"]
    ids: list[str] = field(default_factory=list)  # under which its deliveries are noted
    failures: list[Failure] = field(default_factory=list)  # one of a dump, and many of a journal
    named: dict[str, str] = field(default_factory=dict)  # of a journal: the ids of its whole dumps, by file name


@dataclass
class StoredFile:
    path: str
    size: int
    modified: float
    contents: Contents
    head: JournalHead | None = None
    is_running: bool = False  # its recorder is


class _Entry(NamedTuple):
    version: str
    contents: Contents


def inventory(folder: str, deadline: float, *, remember: bool) -> list[StoredFile]:
    """Our files directly in `folder`, the least recently written first."""
    index_path = own_state_file(folder, "index")
    known, index, statuses = _read_index(index_path, folder), {}, own_files(folder)
    files = {
        name: StoredFile(os.path.join(folder, name), status.st_size, status.st_mtime, Contents("late"))
        for name, status in statuses.items()
    }
    _note_recorders([stored for name, stored in files.items() if is_journal(name)])
    named: dict[str, str] = {}
    # A running journal changes all the time, and seldom in what matters here. It gets a share of the time.
    refresh_deadline = (time.monotonic() + deadline) / 2
    # Journals come first, since they spare reading their dumps, and the latest, which may be the newest failure.
    for name, stored in sorted(files.items(), key=lambda entry: (not is_journal(entry[0]), -entry[1].modified)):
        # The reporter replaces a dump when it adds the names, and that changes the first three.
        version = f"{statuses[name].st_ino}/{stored.size}/{statuses[name].st_mtime_ns}/{stored.is_running}"
        entry = known.get(name)
        if name in named:
            entry = _Entry(version, Contents("named", [named[name]]))
        elif not entry or entry.version != version or _has_running_process(entry.contents, stored):
            has_only_grown = entry and stored.is_running and entry.version.endswith("/True")
            if not (entry and has_only_grown and time.monotonic() > refresh_deadline):
                entry = _Entry(version, _read(stored, deadline))
        stored.contents = entry.contents
        named |= entry.contents.named
        if entry.contents.kind in ("dump", "journal", "unreadable"):
            index[name] = entry
    if remember and _versions(index) != _versions(known):
        body = json.dumps(index, default=vars).encode()
        with contextlib.suppress(OSError):
            replace_file(index_path, _header(body) + b"\n" + body)
    ours = (stored for name, stored in files.items() if _is_ours(name, stored.contents))
    return sorted(ours, key=lambda stored: stored.modified)


def _note_recorders(journals: list[StoredFile]) -> None:
    for stored in journals:
        with contextlib.suppress(DumpError):
            stored.head = read_head(stored.path)
    running = running_journals((stored.head for stored in journals if stored.head), wait=False)
    for stored in journals:
        # Nothing ever closes the copy of a journal that was lost with its host.
        is_abandoned = stored.head and stored.head.is_copy and is_archived(stored.head)
        stored.is_running = stored.path in running and not is_abandoned


def _has_running_process(contents: Contents, stored: StoredFile) -> bool:
    """One that has outlived its recorder ends with no change to the file."""
    return not stored.is_running and any(failure.kind == "running" for failure in contents.failures)


def _is_ours(name: str, contents: Contents) -> bool:
    """Of a file that does not read as a dump, only the name can say that."""
    return bool(contents.ids) or contents.kind == "partial" or is_dump_name(name) or is_journal(name)


def _read(stored: StoredFile, deadline: float) -> Contents:
    if is_partial_name(os.path.basename(stored.path)):
        return Contents("partial")
    if time.monotonic() >= deadline:
        return Contents("late")
    try:
        return _read_journal(stored) if is_journal(stored.path) else _read_dump(stored.path)
    except ContentError:
        # A recorder's file is empty for a moment where it cannot be made under another name.
        return Contents("unread" if is_journal(stored.path) and not stored.size else "unreadable")
    except DumpError:
        return Contents("unread")


def _read_dump(path: str) -> Contents:
    dump = skim_file(path)
    if dump.id != identity(dump):  # another program's, however much it looks like a dump, or else damaged
        return Contents("unreadable")
    if dump.event.kind not in _KNOWN_EVENTS:
        return Contents("unread", [dump.id])
    return Contents("dump", [dump.id], [failure_of(dump, path)])


def _read_journal(stored: StoredFile) -> Contents:
    journal = read_journal(stored.path)
    dumps = journal.dumps(stored.is_running, idle_children=False, is_there=lambda path: True)
    failures = [failure_of(dump, path) for path, dump in dumps]
    for failure in failures:
        failure.run_id = journal.run
    ids = [journal.id, *(each for process in journal.processes.values() for each in journal.ids(process))]
    return Contents("journal", ids, failures, {name: dump_id for dump_id, name in journal.file_names.items()})


def _versions(index: dict[str, _Entry]) -> dict[str, str]:
    return {name: entry.version for name, entry in index.items()}


def _header(body: bytes) -> bytes:
    """The index decides what is deleted, so it is believed only if it is undamaged and has this release's layout."""
    layout = ",".join(field.name for kind in (Contents, Failure) for field in fields(kind))
    return f"{__version__} {layout} {zlib.crc32(body):08x}".encode()


def _read_index(path: str, folder: str) -> dict[str, _Entry]:
    try:
        header, _, body = read_bytes(path).partition(b"\n")
    except DumpError:
        return {}
    if header != _header(body):
        return {}

    def failure(row: dict[str, Any]) -> Failure:
        """The folder may be mounted elsewhere by whoever wrote the index."""
        row["path"] = os.path.join(folder, os.path.basename(row["path"]))
        return Failure(**row)

    return {
        name: _Entry(version, Contents(**row | {"failures": list(map(failure, row["failures"]))}))
        for name, (version, row) in json.loads(body).items()
    }
