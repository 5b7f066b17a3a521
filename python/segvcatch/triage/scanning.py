"""Reads dumps for a triage, on every core: each one quickly, and a few of them in full."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from segvcatch.dump import bucket
from segvcatch.dump.errors import DumpError, UserError
from segvcatch.dump.model import Dump, Finding, Thread
from segvcatch.dump.reading import parse
from segvcatch.dump.skimming import skim
from segvcatch.render.lines import brief_stack_lines, join
from segvcatch.render.progress import ProgressBar
from segvcatch.render.text import verdict
from segvcatch.triage.failures import Failure, failure_of, is_victim
from segvcatch.triage.fingerprint import fingerprint, is_symbolized
from segvcatch.triage.model import Crash, Unreadable
from segvcatch.triage.sources import fetch

T = TypeVar("T")
Versions = frozenset[tuple[str, str]]

STACK_LINES = 10
_BATCH = 32
_WORTH_PROCESSES = 256  # fewer dumps are read before new interpreters have started
_MAX_PROCESSES = 8


@dataclass
class Scanned:
    crash: Crash
    failure: Failure
    launcher: str | None
    world_size: int | None
    versions: Versions


@dataclass
class Study:
    """What one dump says of its bug."""

    fingerprint: str
    is_victim: bool
    summary: str
    stack: list[str]
    findings: list[Finding]
    versions: Versions


def scan(path: str) -> Scanned:
    dump = skim(fetch(path), path)
    job, failure = dump.job, failure_of(dump, path)
    crash = Crash(path, dump.id, dump.time, failure.fingerprint or "", dump.crash_info.signal, dump.pid, job.host)
    crash.rank, crash.task, crash.worker_of, crash.context = job.rank, job.task, job.worker_of, dump.context
    return Scanned(crash, failure, job.launcher, job.world_size, _versions(dump))


def study(path: str, complete: Callable[[Dump], object]) -> Study:
    data = fetch(path)
    dump = skim(data, path)
    if not is_symbolized(dump):
        dump = parse(data, path)
        complete(dump)
    stack = join(brief_stack_lines(dump, dump.crashed or Thread(), STACK_LINES, values=False)).splitlines()
    return Study(fingerprint(dump), is_victim(dump), verdict(dump), stack, dump.findings, _versions(dump))


def _versions(dump: Dump) -> Versions:
    modules = (dump.module_at(frame.instruction) for frame in (dump.crashed or Thread()).frames)
    packages = (module.package for module in modules if module and module.package)
    versions = {(package.name, package.version) for package in packages if package.kind != "python"}
    versions |= {("python", dump.python.version), ("gpu_driver", dump.system_info.gpu_driver)}
    return frozenset(
        (name, version) for name, version in [*versions, *dump.system_info.gpu_libraries.items()] if version
    )


def read_all(label: str, read: Callable[[str], T], paths: Sequence[str]) -> dict[str, T | Unreadable]:
    """`read` of each path, in their order. It may run in another process."""
    results: list[T | Unreadable] = []
    size = _BATCH if len(paths) >= _WORTH_PROCESSES else max(len(paths) // 16, 1)
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    with ProgressBar(label, len(paths)) as bar, _processes(len(paths)) as pool:
        for batch in (pool.map if pool else map)(partial(_read_batch, read), batches):
            results += batch
            bar.advance(len(batch))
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
def _processes(dumps: int) -> Iterator[Executor | None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if dumps < _WORTH_PROCESSES or cores < 2:
        yield None
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    try:
        # A forked worker would share our connections to S3, and the progress bar's locks.
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(min(cores, _MAX_PROCESSES), context, _leave_interrupts_to_the_parent)
    except (OSError, NotImplementedError):  # no /dev/shm for its semaphores
        yield None
        return
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError("a process that was reading dumps was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
