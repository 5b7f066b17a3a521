"""A wait for a result of multiprocessing's Pool that none of its workers is computing."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.format.model import Dump, Thread
from segvcatch.known.waiting_places import POOL_FILES
from segvcatch.stack.places import library_frames, python_frames
from segvcatch.stack.wait_graph import Node, WaitGraph, is_idle


def idle_pool_sentence(waiter: Node, dumps: Sequence[Dump]) -> str:
    """Empty unless the pool has handed out all its tasks, and nothing works on them."""
    dump, thread = waiter
    if not isinstance(thread, Thread) or not _pool_functions(thread):
        return ""
    others = [(one, _pool_functions(one)) for one in dump.threads if one is not thread]
    feeders = [one for one, functions in others if "_handle_tasks" in functions]
    collectors = [one for one, functions in others if "_handle_results" in functions]
    # A ThreadPool has the same frames, and a feeder may still be waiting for the program's iterator.
    if any("worker" in functions for _, functions in others) or any(one.running for one in feeders + collectors):
        return ""
    if not feeders or any(python_frames(one.frames)[0].function != "_handle_tasks" for one in feeders):
        return ""
    workers = [edge.target for edge in WaitGraph(dumps).edges(waiter) if edge.relation == "worker"]
    if not workers or not all(map(is_idle, workers)):
        return ""
    if collectors:
        return (
            "The pool's workers are all idle, so nothing is computing that result. "
            "A Pool waits for good for the task of a worker that has died."
        )
    # A recorded state may leave threads out.
    is_whole = dump.capture.source == "process"
    return "The pool's thread that collects results has ended, so none can arrive." if is_whole else ""


def _pool_functions(thread: Thread) -> list[str | None]:
    return [frame.function for path, frame in library_frames(thread.frames) if path in POOL_FILES]
