"""Threads and processes that wait for each other, or for a thread that is not there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.format.model import Dump, Thread
from segvcatch.known.waiting_places import HOUSEKEEPING_FILES
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.places import library_frames, main_thread, python_frames
from segvcatch.stack.waits import futex_kind, io_verb, is_endless, is_native_wait, is_private, owner_of


class Waiter(NamedTuple):
    dump: Dump
    thread: Thread
    is_sure: bool = True  # that it waits for the next one of its cycle


def find_cycle(dumps: Sequence[Dump]) -> list[Waiter]:
    """Threads of which each waits for the next, and the last for the first. Empty if there are none.

    `dumps` has one dump of each process, taken during one stall; one alone gives a cycle among its threads. Threads
    are linked by the owners of locks, by joins, by waits for a child or a file lock, and by a full pipe that a child
    writes to and no process reads. A cycle that the first dump's main thread waits on is found first.
    """
    graph = _Graph(dumps)
    seen: set[int] = set()
    for dump in dumps:
        for start in filter(None, [main_thread(dump), *dump.threads]):
            path: list[Waiter] = []
            step: Waiter | None = Waiter(dump, start)
            while step and id(step.thread) not in seen:
                seen.add(id(step.thread))
                following = graph.awaited_by(step.dump, step.thread)
                path.append(step._replace(is_sure=bool(following and following.is_sure)))
                step = following
            for index, waiter in enumerate(path):
                if step and waiter.thread is step.thread:
                    return path[index:]
    return []


class _Graph:
    def __init__(self, dumps: Sequence[Dump]) -> None:
        self._processes = {_key(dump, dump.pid): dump for dump in dumps}
        self._threads = {_key(dump, one.thread_id): Waiter(dump, one) for dump in dumps for one in dump.threads}
        readers = (one for one in self._threads.values() if io_verb(one.thread) != "writing to")
        self._being_read = {file for one in readers if one.thread.wait for file in one.thread.wait.files}

    def awaited_by(self, dump: Dump, thread: Thread) -> Waiter | None:
        wait = thread.wait
        if wait is None or not is_endless(dump, thread):
            return None
        if wait.owner_thread:
            owner = self._threads.get(_key(dump, wait.owner_thread))
            # A private lock that names another process's thread was copied in a fork.
            return owner if owner and (owner.dump is dump or not is_private(dump, thread)) else None
        if wait.owner_process:
            return self._main_of(dump, wait.owner_process, is_sure=not wait.files)  # any thread may hold a file's lock
        if fills_pipe(thread) and wait.files[0] not in self._being_read:
            return self._main_of(dump, dump.process.parent_pid or 0, is_sure=False)
        return None

    def _main_of(self, neighbour: Dump, pid: int, is_sure: bool) -> Waiter | None:
        dump = self._processes.get(_key(neighbour, pid))
        main = main_thread(dump) if dump else None
        return Waiter(dump, main, is_sure) if dump and main else None


def _key(dump: Dump, number: int) -> tuple[object, ...]:
    return dump.system_info.boot_id, dump.process.pid_namespace, number


def fills_pipe(thread: Thread) -> bool:
    files = thread.wait.files if thread.wait else []
    return io_verb(thread) == "writing to" and len(files) == 1 and files[0].startswith("pipe:")


def wait_chain(dump: Dump) -> list[Thread]:
    """The main thread, the thread that it waits for, and so on, each once."""
    chain: dict[int, Thread] = {}
    thread = main_thread(dump)
    while thread and thread.thread_id not in chain:
        chain[thread.thread_id] = thread
        thread = owner_of(dump, thread)
    return list(chain.values())


def has_lost_owner(dump: Dump, thread: Thread) -> bool:
    """Whether the thread waits for a lock whose holder is not in this process, and that no other process can reach."""
    names_owner = bool(thread.wait and thread.wait.owner_thread)
    return names_owner and is_endless(dump, thread) and is_private(dump, thread) and not owner_of(dump, thread)


def stranded_threads(dump: Dump) -> list[Thread]:
    """The Python threads, if the main thread waits in Python and no thread is left that could wake any of them."""
    main = main_thread(dump)
    if main is None or is_native_wait(dump, main) or collective_of(dump, main):
        return []
    threads = [thread for thread in dump.threads if not _is_housekeeper(thread)]
    if not all(is_endless(dump, thread) and is_private(dump, thread) for thread in threads):
        return []
    python = [thread for thread in threads if python_frames(thread.frames)]
    # A program may wait on an event for good, to be ended by a signal.
    is_deliberate = futex_kind(dump, main) == "wake-up" and all(futex_kind(dump, one) != "lock" for one in python)
    return [] if is_deliberate else python


def _is_housekeeper(thread: Thread) -> bool:
    return any(path.startswith(HOUSEKEEPING_FILES) for path, _ in library_frames(thread.frames)[-4:])
