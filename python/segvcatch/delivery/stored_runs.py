"""Sorts the files of a dump folder into the sets that must be kept or removed together."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from segvcatch.delivery.inventory import StoredFile
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.verdict import judge


@dataclass(eq=False)
class StoredRun:
    """All the files that one verdict is made from. A crash that is of no job and was not watched is a run by itself."""

    files: list[StoredFile] = field(default_factory=list)
    first_failures: list[Failure] = field(default_factory=list)  # none if it ended well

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
    """Each file that could be read is in one of them."""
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
