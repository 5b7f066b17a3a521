"""Decides which dumps are kept whole, writes those, and enters a brief of each in the journal."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from segvcatch.format.file_names import HEAD_BYTES
from segvcatch.recorder import finishing
from segvcatch.recorder.finishing import Finished, Place
from segvcatch.recorder.journal import Journal
from segvcatch.recorder.processes import Process, Processes
from segvcatch.recorder.storage import Storage
from segvcatch.recorder.workers import Environment, Lane, Task
from segvcatch.store.reading import read_bytes
from segvcatch.store.writing import remove_file, replace_file

FILES_FOR_A_RANK = 3  # with its children. Crashes, and the snapshots that were asked for, are not counted
_BRIEFS_FOR_A_PROCESS = 8
_BURST_SECONDS = 10  # of children that fail alike within this time, the first is kept whole
_TASK_SECONDS = 30


@dataclass(eq=False)
class KeptDump:
    id: str
    name: str
    kind: str
    process: Process
    leader: Process
    environment: Environment | None
    has_handler: bool = False
    has_file: bool = False
    is_resumed: bool = False
    is_saved: bool = False  # or it could not be, or was not meant to be
    is_finished: bool = False
    time: float = 0

    def eviction_order(self) -> tuple[bool, bool, bool, float]:
        return not self.is_resumed, self.process is self.leader, not self.has_handler, self.time


class Dumps:
    """`on_entry` is called when the journal has news of a dump."""

    def __init__(
        self, processes: Processes, storage: Storage, journal: Journal, lane: Lane, on_entry: Callable[[KeptDump], None]
    ) -> None:
        self._processes, self._storage, self._journal = processes, storage, journal
        self._lane, self._on_entry = lane, on_entry
        self.kept: list[KeptDump] = []

    @property
    def are_finished(self) -> bool:
        return all(one.is_finished for one in self.kept)

    def of(self, process: Process) -> list[KeptDump]:
        return [one for one in self.kept if one.process is process]

    def forget(self, process: Process) -> None:
        self.kept = [one for one in self.kept if one.process is not process or one.has_file]

    def add(self, dump: KeptDump, data: bytes, on_saved: Callable[[str | None], object]) -> None:
        """`on_saved` gets the path of its file, if it has one."""
        dump.has_file = self._wants_file(dump)
        self._admit(dump)

        def finish(folder: str | None) -> None:
            dump.is_saved = True
            path = os.path.join(folder or self._storage.folder, dump.name)
            work = partial(finishing.finish, data, path, self._place(dump))
            self._lane.add(Task(work, partial(self._enter, dump, dump.has_file), dump.environment, _TASK_SECONDS))
            on_saved(path if folder else None)

        if dump.has_file:
            self._storage.write(partial(_write, dump, data), finish)
        else:
            finish(None)

    def add_crash(self, dump: KeptDump, path: str) -> None:
        """The crash has written it itself. One that dropped root could not do so in the dump folder, and is copied."""
        dump.has_file = dump.is_saved = True
        self._admit(dump)
        work = partial(finishing.read_crash, path, self._place(dump))
        self._lane.add(
            Task(work, partial(self._enter, dump, dump.environment is None), dump.environment, _TASK_SECONDS)
        )

    def resume(self, process: Process) -> None:
        for dump in self.of(process):
            if dump.kind == "hang" and not dump.is_resumed:
                dump.is_resumed = True
                self._journal.put("resumed", process.number, {"id": dump.id}, is_news=True, dump_id=dump.id)
                if dump.has_file:
                    self._storage.write(partial(_rewrite, dump), lambda _: None)
                self._on_entry(dump)

    def _place(self, dump: KeptDump) -> Place:
        process = dump.process
        # Nothing is looked up for another user's process, which could name any file.
        pid = 0 if dump.environment is None else process.local_pid
        return Place(process.role, self._processes.watched_ancestors(process), process.document, pid, process.steps)

    def _wants_file(self, dump: KeptDump) -> bool:
        if dump.process is dump.leader:
            return True
        if dump.kind == "snapshot":
            return dump.process.status.activity == "busy"
        others = (one for one in self._counted(dump.leader) if one.process is not one.leader and not one.is_resumed)
        if dump.kind == "exception":
            return not any(one.kind == "exception" and time.monotonic() - one.time < _BURST_SECONDS for one in others)
        is_passed_over = dump.kind == "hang" and dump.process.is_passed_over
        return not is_passed_over and all(one.kind == "exception" for one in others)

    def _counted(self, leader: Process) -> list[KeptDump]:
        return [
            one for one in self.kept if one.leader is leader and one.has_file and one.kind not in ("snapshot", "crash")
        ]

    def _admit(self, dump: KeptDump) -> None:
        dump.time = time.monotonic()
        counted = self._counted(dump.leader)
        self.kept.append(dump)
        if len(self._counted(dump.leader)) > FILES_FOR_A_RANK:
            evicted = min(counted, key=KeptDump.eviction_order)
            evicted.has_file = False
            self._storage.everywhere(lambda folder: remove_file(os.path.join(folder, evicted.name)))
        own = self.of(dump.process)
        expendable = [one for one in own[:-1] if one.kind == "snapshot" or not one.has_file]
        if len(own) > _BRIEFS_FOR_A_PROCESS and expendable:
            self.kept.remove(expendable[0])
            self._journal.drop(dump.process.number, expendable[0].id)

    def _enter(self, dump: KeptDump, is_to_be_written: bool, finished: Finished | None) -> None:
        def enter(_folder: str | None = None) -> None:
            dump.is_finished = True
            if finished and dump in self.kept:
                value = {"file": dump.name if dump.has_file else None, "dump": finished.brief}
                self._journal.put("dump", dump.process.number, value, is_news=True, dump_id=dump.id)
            self._on_entry(dump)

        if finished and is_to_be_written and dump.has_file:
            self._storage.write(partial(_write, dump, finished.data), enter)
        else:
            enter()


def _write(dump: KeptDump, data: bytes, folder: str) -> None:
    if dump.is_resumed:
        data = data[:HEAD_BYTES].replace(b'"resumed":false', b'"resumed":true', 1) + data[HEAD_BYTES:]
    if dump.has_file:
        try:
            replace_file(os.path.join(folder, dump.name), data, for_group=True)
        except FileExistsError:
            return  # the folder lets nothing be replaced, and has the first version


def _rewrite(dump: KeptDump, folder: str) -> None:
    if os.path.exists(path := os.path.join(folder, dump.name)):
        _write(dump, read_bytes(path), folder)
