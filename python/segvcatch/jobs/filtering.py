"""Picks the jobs that a command was asked about."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.runs import sort_into_jobs
from segvcatch.jobs.scanning import Scanned
from segvcatch.jobs.verdict import Run

_ID_CHARACTERS = 6


def short_id(dump: Failure) -> str:
    """Of its process. Many jobs have no name, or all the same one."""
    return (
        base64.b32encode(hashlib.sha256(ascii(dump.lineage.process).encode()).digest())[:_ID_CHARACTERS]
        .decode()
        .lower()
    )


def short_id_of_run(run: Run) -> str:
    return short_id(min(run.all_ranks, key=lambda tree: (tree.rank is None, tree.rank or 0, tree.key)).rank_dump)


def names_of(dump: Failure, program: str) -> list[str]:
    """What `--job` knows its job by, besides the short id."""
    return [*(dump.placement.aliases if dump.placement else ()), program]


def matching(wanted: Collection[str], dumps: Sequence[tuple[Failure, str]]) -> set[str]:
    """The paths of the dumps, each given with its program, that have a wanted name, or else one that starts so."""
    named = [(dump.path, names_of(dump, program), short_id(dump)) for dump, program in dumps]
    found: set[str] = set()
    for word in wanted:
        whole = {path for path, names, own_id in named if word in names or word == own_id}
        found |= whole or {
            path
            for path, names, own_id in named
            # A scheduler's number must not find another job by chance.
            if any(name.startswith(word) for name in names) or (own_id.startswith(word) and not word.isdigit())
        }
    return found


@dataclass(frozen=True)
class Filter:
    since: float | None = None
    jobs: Collection[str] = ()
    users: Collection[str] = ()

    def is_recent(self, dump: Failure) -> bool:
        return self.since is None or dump.time >= self.since

    def apply(self, scanned: list[Scanned]) -> list[Scanned]:
        """A run is kept whole: its first failure is its first even if it lies before `since`."""
        if self.since is None and not (self.jobs or self.users):
            return scanned
        wanted = {one.crash.path for one in scanned if not self.users or one.user in self.users}
        if self.jobs:
            wanted = matching(self.jobs, [(one.failure, one.program) for one in scanned if one.crash.path in wanted])
        kept = {one.crash.path for one in scanned if one.crash.path in wanted and self.is_recent(one.failure)}
        for attempts in sort_into_jobs(one.failure for one in scanned):
            if any(not wanted.isdisjoint(run.tree_of) for run in attempts):
                kept.update(*(run.tree_of for run in attempts if self.is_recent(run.dumps[-1])))
        return [one for one in scanned if one.crash.path in kept]
