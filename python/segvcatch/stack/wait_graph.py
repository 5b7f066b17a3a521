"""Who waits for whom among the threads, tasks and processes of one rank. Each edge is a fact that a dump recorded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Union

from segvcatch.format.model import Death, Dump, Frame, OtherProcess, SharedObject, Task, Thread, Wait
from segvcatch.known.waiting_places import CHILD_WAIT_FILES, SERVICE_FILES, TASK_LOOPS, WAKING_METHODS, WORKER_FILES
from segvcatch.stack.places import library_frames, main_thread, own_frames, python_frames, users_frame
from segvcatch.stack.waits import (
    autograd_threads,
    awaited_object,
    awaited_objects,
    fills_pipe,
    futex_kind,
    io_verb,
    is_between_tasks,
    is_joining_at_exit,
    is_private,
    reads_queue,
    waiting_frames,
)

# "serves" leads to code that calls the method which would end the wait, and "refers" to code that only has the object.
Relation = Literal[
    "holds", "ends", "exit", "runs", "serves", "refers", "worker", "file-lock", "writes-pipe", "reads-pipe"
]
Item = Union[Thread, Task, OtherProcess, Death]
# A death that is linked only by a reference, or whose work another has taken over, must not
# be older than the stall by more than this.
RECENT_MS = 10_000


class Node(NamedTuple):
    dump: Dump  # that tells of it
    item: Item

    @property
    def frames(self) -> list[Frame]:
        item = self.item
        return (
            item.exception.frames if isinstance(item, Death) else [] if isinstance(item, OtherProcess) else item.frames
        )

    @property
    def wait(self) -> Wait | None:
        return None if isinstance(self.item, Death) else self.item.wait

    @property
    def pid(self) -> int:
        return self.item.pid if isinstance(self.item, OtherProcess) else self.dump.pid


class Edge(NamedTuple):
    relation: Relation
    target: Node
    is_sure: bool = True  # that it is this one which must act, and not just one that could


class WaitGraph:
    """`dumps` has one dump or state of each process, taken during one stall."""

    def __init__(self, dumps: Sequence[Dump]) -> None:
        self.dumps = dumps
        self._processes = {_key(dump, one.pid): Node(dump, one) for dump in dumps for one in dump.other_processes}
        self._threads = {_key(dump, one.thread_id): Node(dump, one) for dump in dumps for one in dump.threads}
        self._processes |= {_key(dump, dump.pid): Node(dump, main) for dump in dumps if (main := main_thread(dump))}
        waiters = [*self._threads.values(), *self._processes.values()]
        waiters += (Node(dump, task) for dump in dumps for task in dump.tasks)
        self._being_read = {
            file for one in waiters if one.wait and io_verb(one.wait) != "writing to" for file in one.wait.files
        }

    def process(self, neighbour: Dump, pid: int | None) -> Node | None:
        """Its main thread, or else what /proc showed of it."""
        return self._processes.get(_key(neighbour, pid or 0))

    def edges(self, node: Node) -> list[Edge]:
        """Those that any one of several facts gives, the most exact first."""
        item = node.item
        if isinstance(item, Death):
            return []
        searches = [self._to_owner(node), self._through_pipes(node)]
        if not isinstance(item, OtherProcess):
            searches.insert(1, self._through_objects(node.dump, item))
        if isinstance(item, Thread):
            searches.append(self._of_thread(node.dump, item))
        edges = next(filter(None, map(list, searches)), [])
        if not isinstance(item, OtherProcess) and not any(edge.is_sure for edge in edges):
            edges += self._to_workers(node.dump, item)
        return edges

    def _to_owner(self, node: Node) -> Iterator[Edge]:
        dump, item, wait = node.dump, node.item, node.wait
        if wait and wait.owner_thread and isinstance(item, Thread):
            owner = self._threads.get(_key(dump, wait.owner_thread))
            if owner and owner.item is item and (releasers := _releasers(dump, item)):
                yield from (Edge("serves", Node(dump, other), False) for other in releasers)
            # A private lock that names another process's thread was copied in a fork.
            elif owner and (owner.dump is dump or not is_private(dump, item)):
                is_join = futex_kind(dump, item) == "join"
                yield Edge("holds" if not is_join else "exit" if is_joining_at_exit(item) else "ends", owner)
        elif wait and wait.system_call in ("flock", "fcntl", "wait4", "waitid"):
            if process := self.process(dump, wait.owner_process):
                yield Edge("file-lock", process, False) if wait.files else Edge("ends", process)
        elif isinstance(item, Thread) and item.polled_file:
            if process := self.process(dump, item.polled_file.holder):
                yield Edge("file-lock", process, False)
        elif reads_queue(node.frames):
            return  # a queue's readers hold its lock in turn, while they all wait for an item
        elif wait and isinstance(item, Thread) and (semaphore := _shared_place(dump, wait.address)):
            for other in self._threads.values():
                held = other.item.holds if isinstance(other.item, Thread) else []
                kinds = {one.kind for one in held if _shared_place(other.dump, one.address) == semaphore}
                # A semaphore has several holders, and any of them may release it.
                if "lock" in kinds or (kinds and other.item is not item):
                    yield Edge("holds", other, "lock" in kinds)

    def _through_objects(self, dump: Dump, waiter: Thread | Task) -> Iterator[Edge]:
        for awaited in awaited_objects(dump, waiter):
            if awaited.kind in ("thread", "process"):
                known = self._threads if awaited.kind == "thread" else self._processes
                if target := known.get(_key(dump, awaited.id or 0)):
                    yield Edge("ends", target)
                continue
            living = list(_to_living(dump, waiter, awaited))
            yield from living
            is_replaced = any(edge.relation != "refers" for edge in living)
            for death in dump.deaths:
                relation = _could_wake(death.uses, awaited)
                if relation and (_is_recent(dump, death) or (relation == "serves" and not is_replaced)):
                    yield Edge(relation, Node(dump, death), False)

    def unread_pipes(self, node: Node) -> list[str]:
        """The full pipes that it is blocked on, and that nothing is known to be reading."""
        wait = node.wait
        return [file for file in wait.files if file not in self._being_read] if wait and fills_pipe(wait) else []

    def _through_pipes(self, node: Node) -> Iterator[Edge]:
        if not (wait := node.wait):
            return
        is_writer = io_verb(wait) == "writing to"
        files = self.unread_pipes(node) if is_writer else wait.files
        pipes = [pipe for dump in self.dumps for pipe in dump.pipes if pipe.name in files]
        pids = {end.pid for pipe in pipes for end in pipe.ends if end.writes != is_writer} - {node.pid}
        parent = node.item.parent_pid if isinstance(node.item, OtherProcess) else node.dump.process.parent_pid
        # Forked workers all have both ends of their parent's queue.
        if is_writer and files and parent and (parent in pids or not pipes):
            pids = {parent}
        for pid in sorted(pids):
            if process := self.process(node.dump, pid):
                # /proc does not tell an idle worker from the one that is awaited.
                is_one_of_many = len(pids) > 1 and isinstance(process.item, OtherProcess)
                yield Edge("reads-pipe" if is_writer else "refers" if is_one_of_many else "writes-pipe", process, False)

    def _of_thread(self, dump: Dump, thread: Thread) -> Iterator[Edge]:
        if is_joining_at_exit(thread):
            yield from (Edge("exit", Node(dump, other)) for other in dump.threads if other.joined_at_exit)
        elif is_between_tasks(thread):
            own = (task for task in dump.tasks if (task.loop_thread or dump.pid) == thread.thread_id)
            yield from (Edge("runs", Node(dump, task), False) for task in own)
        else:
            yield from (Edge("runs", Node(dump, other)) for other in autograd_threads(dump, thread))

    def _to_workers(self, dump: Dump, waiter: Thread | Task) -> Iterator[Edge]:
        """A pool, a DataLoader or a queue between processes does not say which worker is to answer."""
        paths = [path for path, _ in library_frames(waiter.frames) if path.startswith(CHILD_WAIT_FILES)]
        is_pools = isinstance(waiter, Task) and sum(one.kind == "future" for one in waiter.awaits) > 1
        if not (paths or is_pools) or (waiter.wait and fills_pipe(waiter.wait)):
            return
        paths = paths or ["concurrent/futures/"]
        file = next((file for start, file in WORKER_FILES if any(path.startswith(start) for path in paths)), "")
        for child in self.dumps:
            main = main_thread(child) if child is not dump and dump.pid in _ancestors(child) else None
            if main and any(file in (frame.file or "") for frame in python_frames(main.frames)):
                dropped = (one for one in child.deaths if one.kind == "item" and _is_recent(dump, one))
                yield from (Edge("worker", Node(child, one), False) for one in dropped)
                yield Edge("worker", Node(child, main), False)
        package = paths[-1].partition("/")[0]
        for death in dump.deaths:
            is_librarys = death.kind == "thread" or (death.kind == "item" and _is_recent(dump, death))
            if is_librarys and _library_of(death.exception.frames) == package:
                yield Edge("serves", Node(dump, death), False)
        for thread in dump.threads:
            if thread is not waiter and users_frame(thread.frames) and _library_of(thread.frames) == package:
                yield Edge("worker", Node(dump, thread), False)


def _to_living(dump: Dump, waiter: Thread | Task, awaited: SharedObject) -> Iterator[Edge]:
    others: list[Thread | Task] = [*dump.threads, *dump.tasks]
    for other in others:
        if isinstance(other, Task) and other.task_address == awaited.address:
            yield Edge("ends", Node(dump, other))
        elif any(held.address == awaited.address for held in other.holds):
            is_lock = awaited.kind in ("lock", "semaphore")
            if other is not waiter or awaited.kind == "lock":
                yield Edge("holds" if is_lock else "runs", Node(dump, other), awaited.kind != "semaphore")
        elif not _awaits(other, awaited) and (relation := _could_wake(other.uses, awaited)):
            yield Edge(relation, Node(dump, other), False)


def _releasers(dump: Dump, waiter: Thread) -> list[Thread]:
    """The threads that release its lock and never take it. Such a lock is a signal, and is taken twice on purpose."""
    lock = awaited_object(waiter)

    def methods(thread: Thread) -> set[str | None]:
        return {use.method for use in thread.uses if lock and use.address == lock.address}

    return [one for one in dump.threads if one is not waiter and methods(one) - {None} == {"release"}]


def is_idle(node: Node) -> bool:
    """Whether it is a worker that waits for work, or a process that only serves others."""
    if not isinstance(node.item, Thread):
        return False
    frames = own_frames(node.frames)
    if any(path.startswith(SERVICE_FILES) for path, _ in library_frames(frames)):
        return True
    # A task may be a function of C or of the standard library, which shows none of the user's frames.
    is_in_pool = any((path, frame.function) in TASK_LOOPS for path, frame in library_frames(frames))
    if is_in_pool and node.item.thread_id == node.pid and not reads_queue(frames):
        return False
    is_stuck = node.item.running or (node.wait and fills_pipe(node.wait)) or futex_kind(node.dump, node.item) == "join"
    return not is_stuck and bool(waiting_frames(frames)) and not users_frame(frames)


def fellow_waiters(node: Node) -> list[Node]:
    """The other threads and tasks that wait on the same object."""
    dump, item = node
    if not isinstance(item, (Thread, Task)) or not (awaited := awaited_object(item)):
        return []
    others: list[Thread | Task] = [*dump.threads, *dump.tasks]
    return [Node(dump, other) for other in others if other is not item and _awaits(other, awaited)]


def _awaits(waiter: Thread | Task, wanted: SharedObject) -> bool:
    return any(one.address == wanted.address for one in waiter.awaits)


def _key(dump: Dump, number: int) -> tuple[object, ...]:
    return dump.system_info.boot_id, dump.process.pid_namespace, number


def _ancestors(dump: Dump) -> list[int | None]:
    return [dump.process.parent_pid, *(one.pid for one in dump.process.ancestors)]


def _shared_place(dump: Dump, address: int | None) -> tuple[object, ...] | None:
    """The same in every process for an address in a named semaphore, wherever that is mapped."""
    mapping = dump.mapping_at(address)
    if address is None or mapping is None or not (mapping.path or "").startswith("/dev/shm/sem."):
        return None
    return mapping.path, address - mapping.start


def _could_wake(uses: list[SharedObject], awaited: SharedObject) -> Relation | None:
    wanted = WAKING_METHODS.get((awaited.kind, awaited.method or "")) or WAKING_METHODS.get((awaited.kind, ""), ())
    methods = {use.method for use in uses if use.address == awaited.address}
    if not methods.isdisjoint(wanted):
        return "serves"
    return "refers" if wanted and methods == {None} else None


def _is_recent(dump: Dump, death: Death) -> bool:
    return death.age_ms is None or not dump.progress or death.age_ms <= dump.progress.stalled_ms + RECENT_MS


def _library_of(frames: list[Frame]) -> str | None:
    """The package whose function a thread was started with."""
    outer_first = (library_frames([frame]) for frame in reversed(python_frames(frames)))
    paths = (named[0][0] if named else "" for named in outer_first)
    return next((path.partition("/")[0] for path in paths if path != "threading.py"), None)
