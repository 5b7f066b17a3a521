"""Takes from dumps and journals what a triage needs of each."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from segvcatch.format.file_names import ID_DIGITS, IN_JOURNAL, RECORD_SUFFIX, id_in_name, is_journal, pid_in_name
from segvcatch.format.model import Dump, Finding, Job
from segvcatch.jobs.equal_stacks import Stack, StackDecoder
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.jobs.fingerprint import is_symbolized
from segvcatch.jobs.main_stack import place_of
from segvcatch.jobs.parallel_reading import read_all
from segvcatch.jobs.process_trees import NOTICE_SECONDS
from segvcatch.jobs.raised import Reaction
from segvcatch.jobs.results import Crash, Unreadable
from segvcatch.jobs.scan_cache import ScanCache
from segvcatch.jobs.sources import has_vanished
from segvcatch.stack.callers import calling_thread
from segvcatch.stack.context import context_notes, shown_context
from segvcatch.stack.places import own_frames
from segvcatch.stack.program import program
from segvcatch.stack.users import user
from segvcatch.store import bucket
from segvcatch.store.journal_head import JournalHead, read_head
from segvcatch.store.journals import CUT_OFF, read_journal
from segvcatch.store.liveness import latest_copies, running_journals
from segvcatch.store.reading import converted, read_bytes
from segvcatch.store.skimming import skim

T = TypeVar("T")
Versions = frozenset[tuple[str, str]]
_FileKey = tuple[int, str]  # the pid and the start of the id, as a dump's name has them

_DUMPS_IN_A_JOURNAL = 16  # as of a host with eight ranks
_CORE_WRITING_SECONDS = 600
_MANY_JOURNALS = 64  # among these, only a host with trouble of its own has its memory read in full


@dataclass
class Scanned:
    """What a quick reading takes from every dump."""

    crash: Crash
    failure: Failure
    job: Job
    versions: Versions
    is_symbolized: bool
    program: str
    user: str | None
    crash_place: str  # the user's line that led to a crash, on whichever thread


@dataclass
class Analysis:
    """What one dump says of its bug."""

    fingerprint: str
    reaction: Reaction | None
    summary: str
    stack: list[str]
    findings: list[Finding]
    versions: Versions


@dataclass(eq=False)
class _ScannedJournal:
    dumps: list[Scanned]
    files: set[_FileKey]  # that need not be read
    notes: list[str]
    is_lasting: bool  # it would be the same at any later time, while the dumps that it names are there


def scan_all(
    paths: Sequence[str],
    unreadable: list[Unreadable],
    advance: Callable[[int], None] | None = None,
    notes: list[str] | None = None,
    wait: bool = True,
    use_cache: bool = False,
) -> list[Scanned]:
    """The dumps of these files and journals, oldest first, and each once. `notes` hears of damaged journals.

    A file is not read if a journal has a brief of it. Without `wait`, a host that may only be slow counts as running.
    """
    advance = advance or (lambda _: None)
    all_heads = journal_heads(list(filter(is_journal, paths)), unreadable)
    heads = latest_copies(all_heads)
    running = running_journals(all_heads, wait)
    scanned: list[Scanned] = []
    covered: set[_FileKey] = set()
    results = _scan_journals([head.path for head in heads], running, set(paths), advance, use_cache)
    for journal in _readable(results, unreadable):
        scanned += journal.dumps
        covered |= journal.files
        if notes is not None:
            notes += journal.notes
    keys = {path: _file_key(path) for path in paths if not is_journal(path)}
    files = {key: path for path, key in reversed(keys.items()) if key in covered}
    for one in scanned:  # its file may lie in a bucket, or in another folder than its journal
        if IN_JOURNAL in one.crash.path and (path := files.get(_key_of(one.crash))) and _is_final(one.failure):
            one.crash.path = one.failure.path = path
    rest = [path for path, key in keys.items() if key not in covered]
    advance(len(paths) - len(heads) - len(rest))
    scanned += _readable(read_all(_scan_file, rest, advance, is_brief=True).values(), unreadable)
    return _without_copies(_without_cores_of_dumps(scanned))


def _scan_journals(
    paths: Sequence[str], running: set[str], present: set[str], advance: Callable[[int], None], use_cache: bool
) -> list[_ScannedJournal | Unreadable]:
    """`present` are the paths of all files."""
    are_many = len(paths) >= _MANY_JOURNALS
    cache: ScanCache[_ScannedJournal] | None = ScanCache(paths) if use_cache and are_many else None
    results: dict[str, _ScannedJournal | Unreadable] = {
        path: journal
        for path, journal in (cache.load() if cache else {}).items()
        if all(IN_JOURNAL in one.crash.path or one.crash.path in present for one in journal.dumps)
    }
    advance(len(results))
    for is_running in (False, True):
        wanted = [path for path in paths if (path in running) == is_running and path not in results]
        scan = partial(_scan_journal, {}, are_many, is_running)
        results.update(read_all(scan, wanted, advance, _DUMPS_IN_A_JOURNAL, is_brief=True))
    if cache:
        cache.save({path: one for path, one in results.items() if isinstance(one, _ScannedJournal) and one.is_lasting})
    return [results[path] for path in sorted(paths, key=running.__contains__)]


def journal_heads(paths: Sequence[str], unreadable: list[Unreadable]) -> list[JournalHead]:
    return _readable(read_all(_read_head, paths, lambda _: None, 0, is_brief=True).values(), unreadable)


def _read_head(path: str) -> JournalHead:
    return read_journal(path).head if bucket.is_url(path) else read_head(path)


def _readable(results: Iterable[T | Unreadable], unreadable: list[Unreadable]) -> list[T]:
    """A run that ends well removes its journal, and pruning removes dumps."""
    results = list(results)
    unreadable += (one for one in results if isinstance(one, Unreadable) and not has_vanished(one.path))
    return [one for one in results if not isinstance(one, Unreadable)]


def _file_key(path: str) -> _FileKey | None:
    name = os.path.basename(path).removesuffix(".gz")
    return (pid_in_name(name) or 0, dump_id[:ID_DIGITS]) if (dump_id := id_in_name(name)) else None


def _key_of(crash: Crash) -> _FileKey:
    return crash.pid, crash.id[:ID_DIGITS]


def _is_final(failure: Failure) -> bool:
    """A file with the id of any other dump is of that process's end, which this copy of the journal does not have."""
    return failure.kind != "running" and not failure.is_lost


def _scan_journal(stacks: dict[object, Stack], is_one_of_many: bool, is_running: bool, path: str) -> _ScannedJournal:
    journal = read_journal(path)

    def scan(idle_children: bool) -> list[Scanned]:
        decoder = StackDecoder(stacks, few_samples=is_one_of_many and not idle_children)
        journal.decode = decoder.decode
        dumps = journal.dumps(is_running, idle_children)
        return [scanned_of(dump, decoder.failure_of_last(dump, path)) for path, dump in dumps]

    dumps = scan(False) if journal.may_have_ranks else []
    if _needs_idle_children([one.failure for one in dumps]):
        dumps = scan(True)
    for one in dumps:
        one.failure.run_id, one.failure.journal_time = journal.run, journal.last_time
    notes = [f"{path}: {note}" for note in journal.notes if not (is_running and note == CUT_OFF)]
    files = {_key_of(one.crash) for one in dumps if _is_final(one.failure)}
    return _ScannedJournal(dumps, files, notes, journal.is_closed and not (notes or journal.has_listed_folder))


def _needs_idle_children(failures: list[Failure]) -> bool:
    """Whether the workers that had nothing to do may bear on a verdict. A large job has many for each rank."""
    signalled = {one.lineage.process for one in failures if one.reaction == "signalled"}
    victims = {one.lineage.process for one in failures if one.reaction in ("timeout", "lost_peer")}
    launchers = {one.lineage.process for one in failures if one.stack.is_launcher}

    def may_concern_a_child(one: Failure) -> bool:
        process = one.lineage.process
        if one.kind == "killed" and (one.oom_kill or process not in signalled):
            return True  # they may have used up the memory
        if process in launchers or one.stack.collective:
            return False
        is_waiting = one.stack.waits_for_child and (not one.timing or one.timing.stalled >= NOTICE_SECONDS)
        has_failed = (one.kind == "exception" or bool(one.exit and one.exit.status)) and not one.stack.is_idle
        return is_waiting or (has_failed and process not in victims and process not in signalled)

    has_ranks = any(one.rank is not None for one in failures)
    return not has_ranks or any(map(may_concern_a_child, failures))


def _scan_file(path: str) -> Scanned:
    dump = skim(read_bytes(path), path, brief=True)
    return scanned_of(dump, failure_of(dump, path))


def scanned_of(dump: Dump, failure: Failure) -> Scanned:
    kind, job, path = dump.event.kind, dump.job, failure.path
    signal = "SIGKILL" if path.endswith(RECORD_SUFFIX) else "" if kind in ("exception", "exited") else failure.signal
    crash = Crash(path, dump.id, dump.time, failure.fingerprint or "", signal, dump.pid, job.host, kind=kind)
    crash.rank, crash.task, crash.worker_of = job.rank, job.task, job.worker_of
    crash.context, crash.context_notes = shown_context(dump), context_notes(dump)
    thread = (calling_thread(dump) or dump.crashed) if dump.is_crash else None
    place = place_of(own_frames(thread.frames)) if thread else ""
    return Scanned(crash, failure, job, versions_of(dump), is_symbolized(dump), program(dump), user(dump), place)


def _without_cores_of_dumps(scanned: list[Scanned]) -> list[Scanned]:
    """An armed process may leave both. The core is written next, and has the time at which that was done."""
    if not converted:
        return scanned
    crashes = [one.failure for one in scanned if one.crash.kind == "crash" and one.crash.path not in converted]

    def has_dump(core: Failure) -> bool:
        alike = (one for one in crashes if (one.pid, one.rank) == (core.pid, core.rank))
        return any(-1 < core.time - one.time < _CORE_WRITING_SECONDS for one in alike)

    return [one for one in scanned if not (one.crash.path in converted and has_dump(one.failure))]


def _without_copies(scanned: Iterable[Scanned]) -> list[Scanned]:
    """A dump that lies both in its folder and at a destination counts once, as the symbolized copy."""
    distinct: dict[object, Scanned] = {}
    for one in scanned:
        key = (one.crash.id or one.crash.path, one.crash.time, one.crash.pid, one.crash.kind)
        if key not in distinct or (one.crash.fingerprint and not distinct[key].crash.fingerprint):
            distinct[key] = one
    return sorted(distinct.values(), key=lambda one: one.failure.order())


def versions_of(dump: Dump) -> Versions:
    modules = (dump.module_at(frame.instruction) for frame in (dump.crashed.frames if dump.crashed else ()))
    packages = (module.package for module in modules if module and module.package)
    versions = {(package.name, package.version) for package in packages if package.kind != "python"}
    versions |= {("python", dump.python.version), ("gpu_driver", dump.system_info.gpu_driver)}
    return frozenset(
        (name, version) for name, version in [*versions, *dump.system_info.gpu_libraries.items()] if version
    )
