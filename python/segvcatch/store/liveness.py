"""Tells which journals still have a recorder. A process with no end is running in those, and lost in the others.

The reader's clock decides nothing, since it may be as wrong as any host's. It only spares the wait for an archive.
"""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import is_journal
from segvcatch.format.journal import PERIOD_SECONDS
from segvcatch.store import bucket
from segvcatch.store.journal_head import JournalHead, read_head
from segvcatch.store.processes import is_running, own_pid_space

H = TypeVar("H", bound=JournalHead)

WATCH_SECONDS = 2.4 * PERIOD_SECONDS
_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 6 * PERIOD_SECONDS  # after which a host is lost; a busy file server may delay a few writes
_SKEW_SECONDS = 900  # between hosts whose clocks cannot be compared by the start of a common run
_ARCHIVE_SECONDS = 86400


class _File(NamedTuple):
    inode: int
    size: int
    modified: float  # by the file server's clock, which all writers share
    is_held: bool | None  # None where there are no locks


def latest_copies(journals: Iterable[H]) -> list[H]:
    """One of each journal, which may also be in a spare folder or at a destination: the one that knows most."""
    best: dict[str, H] = {}
    for journal in journals:
        best[journal.id] = max(best.get(journal.id, journal), journal, key=_knowledge)
    return list(best.values())


def _knowledge(journal: JournalHead) -> tuple[bool, float, bool, bool]:
    return journal.is_closed, journal.last_time, not journal.is_copy, journal.is_lost


def running_journals(journals: Iterable[JournalHead], wait: bool = True) -> set[str]:
    """The paths of those whose recorder still ran when they were read.

    Where no fact tells, they are watched for some seconds, all at once. Without `wait`, those count as running.
    """
    journals = list(journals)
    latest = latest_copies(journals)
    if all(journal.is_closed for journal in journals):
        return set()
    files = {one.path: None if one.is_copy or bucket.is_url(one.path) else _look_at(one.path) for one in latest}
    writers = _Writers([(one, file) for one in latest if (file := files[one.path])])
    over, unknown = [], []
    for journal in (journal for journal in latest if not journal.is_closed):
        lives = _recorder_lives(journal, file := files[journal.path])
        if lives is False or (lives is None and (is_archived(journal) or writers.went_on_without(journal, file))):
            over.append(journal)
        elif lives is None and file:
            unknown.append(journal)
    if wait:
        over += _unchanged(unknown, files)
    # A recorder that has closed or removed its journal since we read it has lost no process.
    lost = {journal.path for journal in over if journal.is_lost or is_archived(journal) or _is_as_read(journal)}
    return {journal.path for journal in journals if not journal.is_closed and journal.path not in lost}


def _recorder_lives(journal: JournalHead, file: _File | None) -> bool | None:
    if journal.is_copy or bucket.is_url(journal.path) or (file and file.is_held):
        return not journal.is_lost
    if (lives := is_running(journal.boot_id, journal.pid_namespace, journal.pid, journal.start_ticks)) is not None:
        return lives
    # Another host's lock may not show here.
    is_of_this_host = journal.boot_id and journal.boot_id == (own_pid_space() or [None])[0]
    return False if is_of_this_host and journal.is_locked and file and file.is_held is False else None


def is_archived(journal: JournalHead) -> bool:
    return time.time() - journal.last_time > _ARCHIVE_SECONDS


class _Writers:
    """The journal that went on longest: of each run, and of all."""

    def __init__(self, journals: list[tuple[JournalHead, _File]]) -> None:
        journals.sort(key=lambda pair: pair[1].modified)
        self._of_run = {journal.run: (journal, file) for journal, file in journals}
        self._of_all = journals[-1:]

    def went_on_without(self, journal: JournalHead, file: _File | None) -> bool:
        """Both the writers' clocks and the file server's must say so: a host's may be wrong, and a copy's is new."""
        if not file:
            return False
        peer, peer_file = self._of_run[journal.run]
        others = [(peer, peer_file, max(peer.started - journal.started, 0))]
        others += ((other, other_file, _SKEW_SECONDS) for other, other_file in self._of_all if other.run != peer.run)
        return any(
            min(other.last_time - journal.last_time, other_file.modified - file.modified) > _SILENCE_SECONDS + skew
            for other, other_file, skew in others
        )


def _unchanged(journals: list[JournalHead], files: dict[str, _File | None]) -> list[JournalHead]:
    deadline = time.monotonic() + WATCH_SECONDS
    while journals and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        journals = [journal for journal in journals if _look_at(journal.path) == files[journal.path]]
    return journals


def _is_as_read(journal: JournalHead) -> bool:
    try:
        now = read_head(journal.path)
    except DumpError:
        return not is_journal(journal.path)  # it came through a pipe
    return (now.last_time, now.is_closed) == (journal.last_time, False)


def _look_at(path: str) -> _File | None:
    """The file is opened, since NFS answers a plain `stat` from a cache that may be a minute old."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            status, is_held = os.fstat(file.fileno()), _is_held(file.fileno())
        is_replaced = os.stat(path).st_ino != status.st_ino  # by its recorder, which then freed the old file's lock
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return _File(status.st_ino, status.st_size, status.st_mtime, is_replaced or is_held) if is_file else None


def _is_held(descriptor: int) -> bool | None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        return False
    return None
