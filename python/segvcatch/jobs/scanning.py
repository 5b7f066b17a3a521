"""Reads dumps for a triage, on every core."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.model import Dump, Finding, Job, Thread
from segvcatch.jobs.failures import Failure, stored_failure
from segvcatch.jobs.fingerprint import is_symbolized
from segvcatch.jobs.raised import Reaction
from segvcatch.jobs.results import Crash, Unreadable
from segvcatch.jobs.sources import fetch
from segvcatch.stack.context import context_notes, shown_context
from segvcatch.store import bucket
from segvcatch.store.skimming import skim

T = TypeVar("T")
Versions = frozenset[tuple[str, str]]

_FAILURES = ("crash", "exception", "hang", "terminated", "killed")
_SIGNALS = {"terminated": "SIGTERM", "killed": "SIGKILL"}
_MIN_BATCHES, _MAX_BATCH = 32, 100  # enough to keep every process busy, and the progress bar moving
_MIN_DUMPS_FOR_POOL = 256  # fewer dumps are read before new interpreters have started
_MAX_PROCESSES = 8
_OBJECTS_PER_COLLECTION = 50_000


@dataclass
class Scanned:
    """What a quick reading takes from every dump."""

    crash: Crash
    failure: Failure
    job: Job
    versions: Versions
    is_symbolized: bool

    @property
    def is_failure(self) -> bool:
        """A snapshot is none, nor a hang that ended, nor the record of a process that still runs."""
        return self.failure.kind in _FAILURES and not (self.failure.resumed or self.failure.is_alive)


@dataclass
class Analysis:
    """What one dump says of its bug."""

    fingerprint: str
    reaction: Reaction | None
    summary: str
    stack: list[str]
    findings: list[Finding]
    versions: Versions


def scan(path: str) -> Scanned:
    dump = skim(fetch(path), path, brief=True)
    kind, job, failure = dump.event.kind, dump.job, stored_failure(dump, path)
    signal_name = _SIGNALS.get(kind, dump.crash_info.signal)
    crash = Crash(path, dump.id, dump.time, failure.fingerprint or "", signal_name, dump.pid, job.host, kind=kind)
    crash.rank, crash.task, crash.worker_of = job.rank, job.task, job.worker_of
    crash.context, crash.context_notes = shown_context(dump), context_notes(dump)
    return Scanned(crash, failure, job, versions_of(dump), is_symbolized(dump))


def versions_of(dump: Dump) -> Versions:
    modules = (dump.module_at(frame.instruction) for frame in (dump.crashed or Thread()).frames)
    packages = (module.package for module in modules if module and module.package)
    versions = {(package.name, package.version) for package in packages if package.kind != "python"}
    versions |= {("python", dump.python.version), ("gpu_driver", dump.system_info.gpu_driver)}
    return frozenset(
        (name, version) for name, version in [*versions, *dump.system_info.gpu_libraries.items()] if version
    )


def read_all(
    read: Callable[[str], T], paths: Sequence[str], advance: Callable[[int], None]
) -> dict[str, T | Unreadable]:
    """`read` of each path, in their order. It may run in another process. `advance` is told how many more are done."""
    results: list[T | Unreadable] = []
    size = min(len(paths) // _MIN_BATCHES + 1, _MAX_BATCH)
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    with _process_pool(len(paths)) as pool:
        for batch in (pool.map if pool else map)(partial(_read_batch, read), batches):
            results += batch
            advance(len(batch))
    return dict(zip(paths, results))


def _read_batch(read: Callable[[str], T], paths: Sequence[str]) -> list[T | Unreadable]:
    def attempt(path: str) -> T | Unreadable:
        try:
            return read(path)
        except DumpError as error:
            return Unreadable(path, str(error).removeprefix(f"{path}: "))

    if read is scan and any(map(bucket.is_url, paths)):  # mostly waiting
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

    os.environ["SEGVCATCH_WATCH"] = "0"  # or the workers would put their own records into the folder
    try:
        # A forked worker would share our connections to S3, and the progress bar's locks.
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(min(cores, _MAX_PROCESSES), context, _start_worker)
    except (OSError, NotImplementedError):  # no /dev/shm for its semaphores
        yield None
        return
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError("a process that was reading dumps was killed, perhaps because memory ran out") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # A triage makes millions of objects and hardly any cycles. The default spends a tenth of its time on looking.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends the pool
