"""Keeps the journal: what it holds, when it is written, and when it is compacted."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from segvcatch.format import file_names
from segvcatch.format.journal import PERIOD_SECONDS, ProcessEntry, Stalls, beat_line, process_line
from segvcatch.format.times import time_text
from segvcatch.recorder.journal_file import Contents, JournalFile
from segvcatch.recorder.storage import Storage
from segvcatch.store.processes import own_pid_space, process_status

_SECONDS_BETWEEN_WRITES = 0.02  # in a burst of news
_SPARE_BYTES = 64 << 10  # by which a journal may exceed twice what still counts in it

_Key = tuple[int, str, str]  # the process, the entry, and a dump's id


def _header(run: str) -> dict[str, Any]:
    header = {"id": os.urandom(16).hex(), "run": run, "time": time_text(time.time()), "host": os.uname().nodename}
    if not (space := own_pid_space()):
        return {**header, "pid": os.getpid()}
    process = {"pid": os.getpid(), "start_ticks": process_status(os.getpid()).start_ticks}
    return {**header, "boot_id": space[0], "pid_namespace": space[1], **process}


def _file_name(header: dict[str, Any]) -> str:
    return file_names.stem_of(header["time"], header["host"], header["pid"], header["id"]) + file_names.JOURNAL_SUFFIX


class Journal:
    """`stalls` gives what a beat says."""

    def __init__(self, run: str, storage: Storage, stalls: Callable[[], Stalls]) -> None:
        self._storage, self._stalls = storage, stalls
        self._header = _header(run)
        self.run, self.started = run, time.time()
        self.name = _file_name(self._header)
        self.path: str | None = None  # where it was last written
        self._lines: dict[_Key, bytes] = {}  # those that still count, oldest first
        self._unwritten: dict[_Key, bytes] = {}
        self._written_processes: set[int] = set()
        self._contents = Contents(0, ())
        self._files: dict[str, JournalFile] = {}  # by folder. Each belongs to that folder's thread
        self._last_write = 0.0
        self._has_news = self._is_writing = self.is_closed = False

    @property
    def is_current(self) -> bool:
        return not (self._has_news or self._is_writing)

    def put(
        self, entry: ProcessEntry, process: int, value: bytes | dict[str, Any], *, is_news: bool, dump_id: str = ""
    ) -> None:
        """News is written at once, and the rest with the next beat."""
        key, line = (process, entry, dump_id), process_line(entry, process, value)
        for lines in (self._lines, self._unwritten):
            lines.pop(key, None)
            lines[key] = line
        self._has_news = self._has_news or is_news

    def hurry(self) -> None:
        self._has_news = self._has_news or bool(self._unwritten)

    def drop(self, process: int, dump_id: str | None = None) -> None:
        """Leave a process, or one of its dumps, out of the next compaction."""
        for key in [key for key in self._lines if key[0] == process and dump_id in (None, key[2])]:
            del self._lines[key]
            if process not in self._written_processes:
                self._unwritten.pop(key, None)
        if dump_id is None:
            self._written_processes.discard(process)

    def write_if_due(self, now: float) -> float:
        """Returns the seconds until it should be asked again."""
        if self.is_closed or self._is_writing or not (self._lines or self._contents.chunks):
            return PERIOD_SECONDS
        wait = self._last_write + (_SECONDS_BETWEEN_WRITES if self._has_news else PERIOD_SECONDS) - now
        if wait > 0:
            return wait
        self._last_write = now
        self._write(is_last=False)
        return PERIOD_SECONDS

    def close(self, is_needed: bool) -> None:
        self.is_closed, self._has_news = True, False
        if is_needed and (self._lines or self._contents.chunks):
            self._write(is_last=True)
            if self._storage.is_hung:  # or it would pass for that of a lost host once the folder is back
                self._storage.in_main_folder(partial(self._store, self._contents))
        elif self._contents.chunks:
            self._is_writing, self.path = True, None
            self._storage.in_spare_folders(self._remove)
            self._storage.write(self._remove, self._note_removed)
            if self._storage.is_hung:
                self._storage.in_main_folder(self._remove)

    def _write(self, is_last: bool) -> None:
        beat = beat_line(time_text(time.time()), self._stalls(), is_last)
        chunks = (*self._contents.chunks, b"".join([*self._unwritten.values(), beat]))
        if is_last or sum(map(len, chunks)) > 2 * sum(map(len, self._lines.values())) + _SPARE_BYTES:
            self._contents = Contents(self._contents.generation + 1, (b"".join([*self._lines.values(), beat]),))
        else:
            self._contents = Contents(self._contents.generation, chunks)
        self._written_processes = {key[0] for key in self._lines}
        self._unwritten.clear()
        self._has_news, self._is_writing = False, True
        self._storage.write(partial(self._store, self._contents), partial(self._note_written, self._contents))

    def _note_written(self, contents: Contents, folder: str | None) -> None:
        if contents is not self._contents or (self.is_closed and not self._is_writing):
            return
        if folder == self._storage.folder and self.path and os.path.dirname(self.path) != folder:
            self._storage.in_spare_folders(self._remove)
        self._is_writing = False
        self.path = os.path.join(folder, self.name) if folder else self.path

    def _note_removed(self, _folder: str | None) -> None:
        self._is_writing, self.path = False, None

    def _store(self, contents: Contents, folder: str) -> None:
        if folder not in self._files:
            self._files[folder] = JournalFile(os.path.join(folder, self.name), self._header)
        self._files[folder].store(contents)

    def _remove(self, folder: str) -> None:
        if file := self._files.get(folder):
            file.remove()
