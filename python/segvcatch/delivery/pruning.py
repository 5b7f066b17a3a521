"""Brings a dump folder within its limits. A run goes whole or stays, so that its verdict never changes."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from segvcatch._settings import Settings
from segvcatch.delivery import destinations
from segvcatch.delivery.inventory import StoredFile, inventory
from segvcatch.delivery.state import Ledger, locked, own_state_file, write_first
from segvcatch.delivery.stored_runs import StoredRun, stored_runs
from segvcatch.format.file_names import REQUEST, SUFFIX, call_path, dump_of_call
from segvcatch.jobs.failures import Failure
from segvcatch.phrases import count
from segvcatch.store.folder import may_be_over, own_calls
from segvcatch.store.writing import remove_file

OVER_LIMITS = (
    "the folder is over its limits, but the newest failure, a run that is going on "
    "and the only undelivered dump of an unwatched crash always stay"
)
# A partial file that nothing has written to for this long goes if the folder is over its limits,
_STALLED_SECONDS = 3600
# and after this long in any case, which is twice the longest SEGVCATCH_TIMEOUT. Only a dump takes long to write.
_ABANDONED_SECONDS = 2 * 86400
# A large job keeps a folder over its limits. Its hosts do not all try, but one in this time.
_REST_SECONDS = 30
_LARGE_FOLDER = 200


class _Removal(NamedTuple):
    files: list[StoredFile]  # that go together
    reason: str


@dataclass
class Pruned:
    removed: dict[str, str] = field(default_factory=dict)  # path: the reason, such as "repeat"
    failed: dict[str, str] = field(default_factory=dict)  # path: why it could not be removed
    freed_bytes: int = 0
    dumps: int = 0  # what is left
    size: int = 0
    is_over: bool = False

    def tally(self) -> str:
        """Such as "3 files (1 delivered, 2 repeat)"."""
        reasons = list(self.removed.values())
        counts = ", ".join(f"{reasons.count(reason)} {reason}" for reason in sorted(set(reasons)))
        return f"{count(len(reasons), 'file')} ({counts})"


def prune(
    folder: str,
    settings: Settings,
    deadline: float,
    keep: Collection[str] = (),
    dry_run: bool = False,
    only_snapshots: bool = False,
) -> Pruned:
    """Remove what may be removed until `folder` is within the limits. The paths in `keep` stay, with their runs.

    With a deadline, it does nothing where that is not needed, or while another is at it or has just tried in vain.
    """
    tried, is_routine = own_state_file(folder, "prune.tried"), deadline != math.inf
    if is_routine and (_is_recent(tried) or not may_be_over(folder, settings.max_dumps, settings.max_bytes)):
        return Pruned()
    # The lock only saves work, since two pruners agree on what must stay.
    lock = [] if dry_run else [own_state_file(folder, "prune.lock")]
    with contextlib.suppress(TimeoutError), locked(lock, deadline):
        if is_routine and _is_recent(tried):
            return Pruned()
        if is_routine and len(os.listdir(folder)) > _LARGE_FOLDER:
            write_first([tried], b"\n")  # at the start, since we may be ended before we are through
        with contextlib.suppress(OSError):
            request = os.path.join(folder, REQUEST)  # left behind if `segvcatch snapshot` is killed
            if not dry_run and time.time() - os.path.getmtime(request) > _STALLED_SECONDS:
                os.unlink(request)
        result = _prune(folder, settings, deadline, keep, dry_run, only_snapshots)
        if not (result.is_over or dry_run):
            remove_file(tried)
        return result
    return Pruned()


def _is_recent(path: str) -> bool:
    try:
        return abs(time.time() - os.path.getmtime(path)) < _REST_SECONDS
    except OSError:
        return False


def _prune(
    folder: str, settings: Settings, deadline: float, keep: Collection[str], dry_run: bool, only_snapshots: bool
) -> Pruned:
    files = inventory(folder, deadline, remember=not dry_run)
    result = Pruned(dumps=sum(map(_is_whole, files)), size=sum(stored.size for stored in files))
    gone: set[str] = set()

    def is_over() -> bool:
        return result.dumps > settings.max_dumps or result.size > settings.max_bytes

    def remove(stored: StoredFile, reason: str) -> bool:
        try:
            if not dry_run:
                os.unlink(stored.path)
        except FileNotFoundError:
            pass  # another pruner was first
        except OSError as error:
            result.failed[stored.path] = error.strerror or str(error)
            return False
        else:
            result.removed[stored.path] = reason
            result.freed_bytes += stored.size
        gone.add(stored.path)
        result.dumps, result.size = result.dumps - _is_whole(stored), result.size - stored.size
        return True

    for stored in filter(_is_abandoned, files):
        remove(stored, "unfinished")
    ledger, keys = Ledger.read(folder), [destination.key for destination in destinations(settings)]
    for some, reason in _removal_order(files, set(keep), ledger, keys) if is_over() else ():
        if not is_over():
            break
        # A journal stands in for its dumps, so it goes last, and stays if one of them cannot be removed.
        for stored in sorted(some, key=lambda stored: stored.head is not None):
            is_allowed = stored.path not in gone and (reason == "snapshot" or not only_snapshots)
            if is_allowed and not remove(stored, reason):
                break
    if not dry_run:
        left = {each for stored in files if stored.path not in gone for each in stored.contents.ids}
        for dump_id in {each for stored in files for each in stored.contents.ids} - left:
            ledger.forget(dump_id)
    result.is_over = is_over()
    if not only_snapshots:
        _prune_calls(folder, settings.max_bytes, {*map(call_path, keep)}, dry_run, result)
    return result


def _prune_calls(folder: str, max_bytes: int, keep: set[str], dry_run: bool, result: Pruned) -> None:
    """A saved call goes with its dump. The calls get only the room that the dumps leave, but the newest stays."""
    statuses = sorted(own_calls(folder).items(), key=lambda pair: pair[1].st_mtime_ns)
    sizes = {os.path.join(folder, name): status.st_size for name, status in statuses}
    orphans = [path for path in sizes if dump_of_call(path) in result.removed or not os.path.exists(dump_of_call(path))]
    older = [path for path in sizes if path not in orphans][:-1]
    result.size += sum(sizes.values())
    for path in [*orphans, *(path for path in older if path not in keep)]:
        if (path in orphans or result.size > max_bytes) and (dry_run or remove_file(path)):
            result.removed[path] = "saved call"
            result.freed_bytes += sizes[path]
            result.size -= sizes[path]


def _is_whole(stored: StoredFile) -> bool:
    return stored.contents.kind != "partial"


def _age(stored: StoredFile) -> float:
    return time.time() - stored.modified


def _is_abandoned(stored: StoredFile) -> bool:
    is_dump = SUFFIX in os.path.basename(stored.path)
    return not _is_whole(stored) and _age(stored) > (_ABANDONED_SECONDS if is_dump else _STALLED_SECONDS)


def _removal_order(files: list[StoredFile], keep: set[str], ledger: Ledger, keys: list[str]) -> Iterator[_Removal]:
    """What may go, in the order that it should."""
    for stored in files:
        if not _is_whole(stored) and _age(stored) > _STALLED_SECONDS:
            yield _Removal([stored], "unfinished")
    for stored in files:
        if stored.contents.kind == "unreadable" and stored.path not in keep and not stored.is_running:
            yield _Removal([stored], "unreadable")

    runs = sorted(stored_runs(files), key=_last_time)
    failed = [run for run in runs if run.first_failures]
    # By the dumps' times and by the files', since a host's clock may be wrong.
    newest = failed[-1:] + sorted(failed, key=lambda run: max(stored.modified for stored in run.files))[-1:]
    staying = {*newest, *(run for run in runs if run.is_going_on or any(one.path in keep for one in run.files))}
    after_newest = runs[runs.index(failed[-1]) :] if failed else runs
    staying.update(run for run in after_newest if run.is_unread)

    def is_delivered(stored: StoredFile) -> bool:
        return all(ledger.is_delivered(dump_id, keys) for dump_id in stored.contents.ids)

    snapshots = [stored for run in runs for stored in _passing_dumps(run) if stored.path not in keep]
    for stored in sorted(snapshots, key=lambda stored: not is_delivered(stored)):
        yield _Removal([stored], "snapshot")
    yield from (_Removal(run.files, "ended well") for run in runs if _has_ended_well(run) and run not in staying)
    for run, reason in _unwatched_crashes([run for run in failed if not run.is_watched], ledger, keys):
        if run not in staying:
            yield _Removal(run.files, reason)
    repeats = [stored for run in runs if run in staying for stored in _repeats(run) if stored.path not in keep]
    yield from (_Removal([stored], "repeat") for stored in repeats)
    old = (run for run in runs if run.is_watched and not _has_ended_well(run) and run not in staying)
    yield from (_Removal(run.files, "old run") for run in old)


def _has_ended_well(run: StoredRun) -> bool:
    """Or has gone well so far."""
    return not (run.first_failures or run.is_unread)


def _last_time(run: StoredRun) -> float:
    times = [stored.head.last_time for stored in run.files if stored.head]
    return max([*times, *(failure.time for failure in run.failures)], default=0)


def _dump_files(run: StoredRun) -> Iterator[tuple[StoredFile, Failure]]:
    """Those that no verdict names as a first failure, oldest first."""
    files, firsts = {stored.path: stored for stored in run.files}, {first.path for first in run.first_failures}
    for failure in sorted(run.failures, key=Failure.order):
        if failure.path in files and failure.path not in firsts:
            yield files[failure.path], failure


def _passing_dumps(run: StoredRun) -> Iterator[StoredFile]:
    """Snapshots, and hangs that ended. Either may bear on a verdict, so in a failed run a brief must stay behind."""
    for stored, failure in _dump_files(run):
        is_passing = failure.kind == "snapshot" or failure.resumed
        if is_passing and (stored.contents.kind == "named" or _has_ended_well(run)):
            yield stored


def _repeats(run: StoredRun) -> Iterator[StoredFile]:
    """Of a bug that comes again and again under one rank of a run that stays, all but the first and the last dump."""
    series: dict[tuple[object, ...], list[StoredFile]] = {}
    for stored, failure in _dump_files(run):
        is_of_child = failure.lineage.leader != failure.lineage.process
        if failure.kind in ("crash", "exception") and (is_of_child or stored.contents.kind == "named"):
            series.setdefault((failure.host, failure.rank, failure.trace), []).append(stored)
    return (stored for files in series.values() for stored in files[1:-1])


def _unwatched_crashes(runs: list[StoredRun], ledger: Ledger, keys: list[str]) -> list[tuple[StoredRun, str]]:
    """Those that may go, with the reason. Nothing bounds how many of these a crash loop leaves in a minute."""
    fingerprints = {one.trace: one.fingerprint for run in runs for one in run.failures if one.fingerprint}
    seen: set[str] = set()
    waiting: set[str] = set()
    ranked = []
    for run in runs:
        bugs = {one.fingerprint or fingerprints.get(one.trace) or one.trace for one in run.first_failures}
        ids = [dump_id for stored in run.files for dump_id in stored.contents.ids]
        if all(ledger.is_delivered(dump_id, keys) or ledger.is_held_back(dump_id, keys) for dump_id in ids):
            ranked.append((0 if bugs <= seen else 1, run, "delivered"))
        else:
            ranked += [(2, run, "repeat")] if bugs <= waiting else []
            waiting |= bugs
        seen |= bugs
    return [(run, reason) for _, run, reason in sorted(ranked, key=lambda entry: entry[0])]
