"""Reads many files on every core."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from segvcatch.format.errors import DumpError, UserError
from segvcatch.jobs.results import Unreadable
from segvcatch.store import bucket, reading

T = TypeVar("T")

_MIN_BATCHES, _MAX_BATCH = 32, 400  # enough to keep every process busy, and the progress bar moving
_MIN_DUMPS_FOR_POOL = 256  # fewer dumps are read before new interpreters have started
_MAX_PROCESSES = 8
_OBJECTS_PER_COLLECTION = 50_000


def read_all(
    read: Callable[[str], T],
    paths: Sequence[str],
    advance: Callable[[int], None],
    dumps_in_each: int = 1,
    is_brief: bool = False,
) -> dict[str, T | Unreadable]:
    """`read` of each path, in their order. It may run in another process. `advance` is told how many more are done.

    `is_brief` says that `read` does little but fetch, so that threads may do that side by side.
    """
    results: list[T | Unreadable] = []
    size = min(len(paths) // _MIN_BATCHES + 1, _MAX_BATCH // max(dumps_in_each, 1))
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    with _process_pool(len(paths) * dumps_in_each) as pool:
        for batch in (pool.map if pool else map)(partial(_read_batch, read, is_brief), batches):
            results += batch
            advance(len(batch))
            if pool:
                gc.freeze()  # the results live to the end, so the collector need not walk them again and again
    return dict(zip(paths, results))


def _read_batch(read: Callable[[str], T], is_brief: bool, paths: Sequence[str]) -> list[T | Unreadable]:
    def attempt(path: str) -> T | Unreadable:
        try:
            return read(path)
        except DumpError as error:
            return Unreadable.of(path, error)

    if is_brief and any(map(bucket.is_url, paths)):  # mostly waiting
        with ThreadPoolExecutor(bucket.CONNECTIONS) as threads:
            return list(threads.map(attempt, paths))
    return list(map(attempt, paths))


@contextlib.contextmanager
def _process_pool(dumps: int) -> Iterator[Executor | None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if dumps < _MIN_DUMPS_FOR_POOL or cores < 2:
        yield None
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    os.environ["SEGVCATCH_WATCH"] = "0"  # or the workers would start a recorder of their own
    try:
        # A forked worker would share our connections to S3, and the progress bar's locks.
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(min(cores, _MAX_PROCESSES), context, _start_worker, (reading.converted,))
    except (OSError, NotImplementedError):  # no /dev/shm for its semaphores
        yield None
        return
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError("a process that was reading dumps was killed, perhaps because memory ran out") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def few_collections() -> Iterator[None]:
    """A triage makes millions of objects and hardly any cycles. The default spends much of its time on looking."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _start_worker(converted: dict[str, bytes]) -> None:
    reading.converted.update(converted)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends the pool
