"""Sorts the files of a dump folder into the sets that must be kept or removed together."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from segvcatch.delivery.inventory import StoredFile
from segvcatch.format.file_names import host_in_name
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.verdict import judge

_GAP_SECONDS = 60  # with no file being written, which no run has


@dataclass(eq=False)
class StoredRun:
    """All the files that one verdict is made from. A crash that is of no job and was not watched is a run by itself."""

    files: list[StoredFile] = field(default_factory=list)
    first_failures: list[Failure] = field(default_factory=list)  # none if it ended well
    is_unread: bool = False  # in part, so that it may be several runs, and may have failed

    @property
    def failures(self) -> list[Failure]:
        return [failure for stored in self.files for failure in stored.contents.failures]

    @property
    def is_going_on(self) -> bool:
        return any(stored.is_running for stored in self.files) or any(one.kind == "running" for one in self.failures)

    @property
    def is_watched(self) -> bool:
        return any(stored.head for stored in self.files) or any(one.lineage.is_watched for one in self.failures)


def stored_runs(files: list[StoredFile]) -> list[StoredRun]:
    """Each file that could be read is in one of them. There are none if an unread file could belong to any."""
    runs, late = _runs_of_read_files(files), [stored for stored in files if stored.contents.kind == "late"]
    return _with_late_files(runs, late) if late else runs


def _with_late_files(runs: list[StoredRun], late: list[StoredFile]) -> list[StoredRun]:
    """A large run's journals take longer to read than a recorder has. All that ran at the same time then go as one."""
    parts = [run for run in runs if run.is_watched] + [StoredRun([stored], is_unread=True) for stored in late]
    periods: list[list[StoredRun]] = []
    ended = -math.inf
    for (start, end), part in sorted(((_period(part), part) for part in parts), key=lambda pair: pair[0]):
        if start > ended + _GAP_SECONDS:
            periods.append([])
        periods[-1].append(part)
        ended = max(ended, end)
    result = [run for run in runs if not run.is_watched]
    for period in periods:
        files = [stored for part in period for stored in part.files]
        unread = [stored for stored in files if stored.contents.kind == "late"]
        hosts = {host_in_name(os.path.basename(stored.path)) for stored in unread if stored.head}
        if any(host_in_name(os.path.basename(stored.path)) not in hosts for stored in unread):
            return []
        firsts = [first for part in period for first in part.first_failures]
        result += [StoredRun(files, firsts, is_unread=True)] if unread else period
    return result


def _period(run: StoredRun) -> tuple[float, float]:
    """By the file server's clock, which all hosts share."""
    starts = (one.modified - (one.head.last_time - one.head.started if one.head else 0) for one in run.files)
    return min(starts), max(math.inf if stored.is_running else stored.modified for stored in run.files)


def _runs_of_read_files(files: list[StoredFile]) -> list[StoredRun]:
    files = [stored for stored in files if stored.contents.kind in ("dump", "journal", "named")]
    number = {stored.path: index for index, stored in enumerate(files)}
    holder = {failure.path: index for index, stored in enumerate(files) for failure in stored.contents.failures}
    parents = list(range(len(files)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def join(indexes: Iterable[int]) -> None:
        first, *others = map(root, indexes)
        for other in others:
            parents[other] = first

    for paths in _linked_by_journals(files):
        join(number[path] for path in paths if path in number)
    failures = [failure for stored in files for failure in stored.contents.failures]
    runs = sort_into_runs(failures)
    for run in runs:
        join(holder[failure.path] for failure in run.dumps)
    in_runs = {failure.path for run in runs for failure in run.dumps}
    firsts = [verdict.first for verdict in map(judge, runs) if verdict]
    firsts += (one for one in failures if one.path not in in_runs and one.kind == "crash" and not one.run_id)

    result: dict[int, StoredRun] = {}
    for index, stored in enumerate(files):
        result.setdefault(root(index), StoredRun()).files.append(stored)
    for first in firsts:
        result[root(holder[first.path])].first_failures.append(first)
    return list(result.values())


def _linked_by_journals(files: list[StoredFile]) -> Iterator[list[str]]:
    """Each journal with its dumps, and the journals of one run. A run's name may come again, but not at once."""
    latest: dict[str, tuple[float, str]] = {}
    journals = sorted(((stored.head, stored) for stored in files if stored.head), key=lambda pair: pair[0].started)
    for head, stored in journals:
        yield [stored.path, *(os.path.join(os.path.dirname(stored.path), name) for name in stored.contents.named)]
        ended, path = latest.get(head.run, (head.started - 1, ""))
        if head.started <= ended:
            yield [stored.path, path]
        latest[head.run] = max(ended, math.inf if stored.is_running else head.last_time), stored.path
