"""Asks watched processes for a snapshot through the dump folder, and collects the answers from their journals."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass

from segvcatch.format.errors import DumpError
from segvcatch.format.model import Dump
from segvcatch.report.progress import ProgressBar
from segvcatch.store.journals import Journal, read_journal, running_journals
from segvcatch.store.reading import open_file
from segvcatch.store.records import ProcessKey, process_key
from segvcatch.store.request import Request

_POLL_SECONDS = 0.2
_TURN_SECONDS = 60  # the longest wait for another's request to end
_ABSENCE_SECONDS = 1  # where files cannot be renamed, a journal is absent while it is replaced


@dataclass
class Asked:
    record: Dump  # its last state
    record_path: str
    journal: str
    answer: Dump | None = None
    answer_path: str | None = None
    state: str = "silent"  # or "answered", "ended" or "killed"

    @property
    def latest(self) -> tuple[Dump, str]:
        return self.answer or self.record, self.answer_path or self.record_path


class _Answers:
    """Follows one journal."""

    def __init__(self, path: str) -> None:
        self.pending: dict[ProcessKey, Asked] = {}
        self._path = path
        self._version: tuple[int, int, int] | None = None
        self._last_seen = time.monotonic()

    def collect(self, request_id: str, is_last: bool = False) -> None:
        """Take those out of `pending` that have answered or ended."""
        try:
            with open_file(self._path) as file:  # NFS answers a plain `stat` from its cache
                status = os.fstat(file.fileno())
            version, self._last_seen = (status.st_ino, status.st_size, status.st_mtime_ns), time.monotonic()
            if is_last or version != self._version:
                self._read(read_journal(self._path), request_id, is_last)
                self._version = version
        except (OSError, DumpError):
            if time.monotonic() - self._last_seen > _ABSENCE_SECONDS:  # a run that ends well takes its journal along
                self._end_all_but([])

    def _read(self, journal: Journal, request_id: str, is_last: bool) -> None:
        is_running = not is_last or bool(running_journals([journal], wait=False))
        running = []
        for path, dump in journal.dumps(is_running):
            key, kind = process_key(dump), dump.event.kind
            if not (one := self.pending.get(key)):
                continue
            if dump.event.request == request_id:
                one.answer, one.answer_path, one.state = dump, path, "answered"
                del self.pending[key]
            elif kind in ("running", "killed"):
                one.record, one.record_path = dump, path
                running.append(key)
                if kind == "killed":
                    self.pending.pop(key).state = "killed"
        if not journal.notes:
            self._end_all_but(running)

    def _end_all_but(self, running: list[ProcessKey]) -> None:
        for key in self.pending.keys() - running:
            self.pending.pop(key).state = "ended"


def ask(asked: list[Asked], by_pid: bool, timeout: float) -> list[str]:
    """Fill in the answers. Returns why the request could not be written, for each folder where it could not."""
    request_id, failures = os.urandom(8).hex(), []
    journals = {path: _Answers(path) for path in {one.journal for one in asked}}
    folders: dict[str, list[_Answers]] = {}
    for one in asked:
        journals[one.journal].pending[process_key(one.record)] = one
    for path, answers in journals.items():
        folders.setdefault(os.path.dirname(path), []).append(answers)
    pids = sorted({one.record.pid for one in asked if by_pid})
    requests = {folder: Request(folder, request_id, pids) for folder in folders}
    start = time.monotonic()
    deadline = start + timeout
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(ProgressBar("Waiting for answers", len(asked)))
        for request in requests.values():
            stack.callback(request.withdraw)
        while requests and time.monotonic() < deadline:
            for folder, request in list(requests.items()):
                try:
                    if not request.post() and time.monotonic() < start + _TURN_SECONDS:
                        deadline = time.monotonic() + timeout
                except OSError as error:
                    failures.append(f"{request.path}: {error.strerror}")
                    requests.pop(folder)
                    continue
                for answers in (answers for answers in folders[folder] if answers.pending):
                    answers.collect(request_id)
                if not any(answers.pending for answers in folders[folder]):
                    requests.pop(folder).withdraw()
            bar.update(len(asked) - sum(len(answers.pending) for answers in journals.values()))
            time.sleep(_POLL_SECONDS if requests else 0)
    for answers in (answers for answers in journals.values() if answers.pending):
        answers.collect(request_id, is_last=True)
    return failures
