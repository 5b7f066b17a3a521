"""Has a worker leave the report on a Jupyter kernel that was killed, as when memory ran out. No reporter runs then."""

from __future__ import annotations

from functools import partial

from segvcatch.delivery import notebook
from segvcatch.pipeline import complete
from segvcatch.recorder.journal import Journal
from segvcatch.recorder.processes import Process
from segvcatch.recorder.workers import Lane, Task

_TASK_SECONDS = 10


class KernelNotes:
    def __init__(self, journal: Journal, lane: Lane) -> None:
        self._journal, self._lane = journal, lane
        self._killed: list[int] = []  # their numbers in the journal

    @property
    def is_idle(self) -> bool:
        return not self._killed and self._lane.is_idle

    def note_kill(self, process: Process) -> None:
        if process.is_trusted and process.identity and notebook.note_path(process.identity):
            self._killed.append(process.number)

    def run_if_due(self) -> None:
        while self._killed and self._journal.is_current:
            if (number := self._killed.pop()) and self._journal.path:
                self._lane.add(
                    Task(partial(_leave_note, self._journal.path, number), lambda _: None, None, _TASK_SECONDS)
                )


def _leave_note(path: str, number: int) -> None:
    from segvcatch.store.journals import read_journal

    journal = read_journal(path)
    if dump := journal.process_dump(journal.processes[number], is_running=False):
        complete(dump)
        notebook.leave_note(dump, journal.path_of(dump.id))
