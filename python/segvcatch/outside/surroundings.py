"""Adds to a stalled process's dump what lies beyond it: the other ends of its pipes, its children, a lock's holder.

It reads /proc, and a process that it cannot read is left out.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from functools import cached_property

from segvcatch.format.model import Dump, OtherProcess, Pipe, PipeEnd, PolledFile, SoftError, Task, Thread, Wait
from segvcatch.outside import proc_waits
from segvcatch.outside.process_tree import children_by_parent, descendants, parent_of, stat_fields
from segvcatch.stack.waits import fills_pipe, io_verb

MAX_PROCESSES = 16
MAX_FAMILY = 256
MAX_PIPES = 32
SECONDS = 2


def add_surroundings(dump: Dump) -> None:
    """Only for a process that has the same pid here."""
    try:
        _add(dump, _Survey(dump))
    except Exception as error:
        dump.soft_errors.append(SoftError("surroundings", f"segvcatch failed with {error!r:.300}; please report this"))


def _add(dump: Dump, survey: _Survey) -> None:
    waiters: list[Thread | Task] = [*dump.threads, *dump.tasks]
    for waiter in waiters:
        if isinstance(waiter, Thread) and waiter.polled_file:
            survey.look_at(waiter.polled_file)
        for awaited in waiter.awaits:
            if awaited.kind == "process":
                survey.add_process(awaited.id)
        if waiter.wait and any(not frame.is_native for frame in waiter.frames):
            survey.follow(dump.pid, waiter.wait)


class _Survey:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._deadline = time.monotonic() + SECONDS

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        return children_by_parent()

    @cached_property
    def _ends(self) -> dict[str, list[tuple[int, int]]]:
        """The pids and descriptors of each pipe, among its descendants and those of its parent, as in a pipeline."""
        own, parent = self._dump.pid, parent_of(self._dump.pid)
        family = [*descendants(own, self._children), parent, *self._children.get(parent, ()), parent_of(parent)]
        ends: dict[str, list[tuple[int, int]]] = {}
        for pid in list(dict.fromkeys(family))[:MAX_FAMILY]:
            for descriptor, name in ({} if self._is_late else proc_waits.open_files(pid)).items():
                ends.setdefault(name, []).append((pid, descriptor))
        return ends

    def follow(self, pid: int, wait: Wait) -> None:
        if wait.system_call in ("wait4", "waitid") and not wait.owner_process:
            # The last child of a shell is the one that it waits for, or as good as any in a pipeline.
            children = self._children.get(pid, [])
            wait.owner_process = max(children, default=None) if len(children) == 1 or pid != self._dump.pid else None
        others = {
            end.pid
            for name in wait.files
            if name.startswith("pipe:")
            for end in self._pipe(name).ends
            if end.pid != pid and end.writes != (io_verb(wait) == "writing to")
        }
        if len(others) == 1 and pid == self._dump.pid and not fills_pipe(wait) and parent_of(*others) == pid:
            wait.owner_process = wait.owner_process or min(others)
        for other in [wait.owner_process, *sorted(others)]:
            self.add_process(other)

    def _pipe(self, name: str) -> Pipe:
        pipes = self._dump.pipes
        if known := next((pipe for pipe in pipes if pipe.name == name), None):
            return known
        if len(pipes) == MAX_PIPES or not (ends := self._ends.get(name, [])[: 4 * MAX_PROCESSES]):
            return Pipe(name)
        pipes.append(Pipe(name, [PipeEnd(pid, fd, proc_waits.is_for_writing(pid, fd)) for pid, fd in ends]))
        return pipes[-1]

    def add_process(self, pid: int | None) -> None:
        known = self._dump.other_processes
        if not pid or pid == self._dump.pid or any(one.pid == pid for one in known):
            return
        if len(known) < MAX_PROCESSES and not self._is_late and (fields := stat_fields(pid)):
            wait = proc_waits.wait_of(pid)
            known.append(OtherProcess(pid, int(fields[1]), proc_waits.name_of(pid), fields[0].decode(), wait))
            if wait:
                self.follow(pid, wait)

    def look_at(self, file: PolledFile) -> None:
        """It leaves the file as it is unless all can be found out."""
        home = f"/proc/{self._dump.pid}/{'root' if file.path.startswith('/') else 'cwd'}"
        path = os.path.join(home, file.path.lstrip("/"))
        found: list[tuple[os.stat_result, str] | None] = []

        def examine() -> None:
            with contextlib.suppress(OSError, ValueError):
                try:
                    found.append((os.stat(path), os.path.realpath(path)))
                except FileNotFoundError:
                    os.stat(home)  # it may be the process that is gone
                    found.append(None)

        # The file may be on a file system that hangs.
        thread = threading.Thread(target=examine, daemon=True)
        thread.start()
        thread.join(max(self._deadline - time.monotonic(), 0))
        if found and found[0]:
            self._find_holder(file, *found[0])
        elif found:
            file.exists = False

    def _find_holder(self, file: PolledFile, status: os.stat_result, path: str) -> None:
        lockers = proc_waits.lock_holders(status)
        others = (pid for pids in self._children.values() for pid in pids if pid != self._dump.pid)
        openers = (pid for pid in others if not self._is_late and path in proc_waits.open_files(pid).values())
        holder = next(filter(stat_fields, lockers), None) if lockers else next(openers, None)
        # The signal that ends this process may have ended the holder first.
        if lockers or holder or not (self._is_late or self._dump.event.kind == "terminated"):
            file.exists, file.age_seconds = True, max(round(time.time() - status.st_mtime), 0)
            file.is_locked, file.holder = bool(lockers), holder
            self.add_process(holder)
