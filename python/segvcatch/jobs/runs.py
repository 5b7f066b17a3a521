"""Sorts process trees into runs. A run is one attempt of a job, from the start of its ranks to their end.

A job's name is not enough: users fix `--rdzv_id`, ports are used again, and torchrun restarts its workers. So within a
name, trees are put together unless their facts or their times rule that out. docs/triage.md gives the rules.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.placement import Placement
from segvcatch.jobs.process_trees import ProcessTree, process_trees
from segvcatch.jobs.verdict import Run, judge

# A rank may start after a peer has crashed in an import, or seem to, by its clock. It then fails within this time.
LATE_RANK_SECONDS = 60
# Under a name that is used again, a process that started this long after the last failure is of another run.
QUIET_SECONDS = 3600
# A tree is compared with only this many runs, those that started last before it, so that the time stays linear.
CONCURRENT_RUNS = 100


class _PartialRun:
    """Trees that are known to belong together."""

    def __init__(self, tree: ProcessTree, place: Placement) -> None:
        self.trees = [tree]
        history = tree.leader or tree.members[0]
        end = math.inf if history.is_alive and not history.end else (history.end or history.last).ended_by
        self.job_is_unique = place.job_is_unique
        self.started = place.started
        self.first_failure = self.last_failure = end
        is_rank = place.has_peers and tree.leader is not None
        self.ended = end if is_rank else math.inf  # when it lost its first rank
        self.ranks = {place.rank} if is_rank and place.rank is not None else set()
        self.processes = {place.process} if place.has_peers else set()
        self.facts = dict(place.facts)
        self.local_masters = {place.local_master} - {None}
        self.run_ids = {tree.rank_dump.run_id} - {None}
        if self.ranks and tree.rank_dump.lineage.is_watched:
            self.facts[f"process of rank {place.rank}"] = tree.key
        if place.task and tree.rank_dump.run_id:
            self.facts[f"command of {place.task}"] = tree.rank_dump.run_id

    def add(self, other: _PartialRun) -> None:
        self.trees += other.trees
        self.started = min(self.started, other.started)
        self.first_failure = min(self.first_failure, other.first_failure)
        self.last_failure = max(self.last_failure, other.last_failure)
        self.ended = min(self.ended, other.ended)
        self.ranks |= other.ranks
        self.processes |= other.processes
        self.facts.update(other.facts)
        self.local_masters |= other.local_masters
        self.run_ids |= other.run_ids

    def is_over_at(self, time: float, allowance: float) -> bool:
        return time > self.ended + allowance or (not self.job_is_unique and time > self.last_failure + QUIET_SECONDS)

    def can_include(self, later: _PartialRun, allowance: float) -> bool:
        if any(self.facts.get(name, value) != value for name, value in later.facts.items()):
            return False
        is_on_other_host = self.local_masters and later.local_masters and not later.local_masters <= self.local_masters
        if is_on_other_host and not (self.job_is_unique and later.run_ids & self.run_ids):
            return False  # unless one command started both
        if not self.processes.isdisjoint(later.processes):
            return False  # a process crashes once, so these are two containers that are set up alike
        if later.started <= self.ended:
            return True
        return later.first_failure <= self.ended + allowance and self.ranks.isdisjoint(later.ranks)


def sort_into_jobs(failures: Iterable[Failure]) -> list[list[Run]]:
    """The runs of each job, oldest first. Processes that are of no job and are not watched are left out."""
    return jobs_of(process_trees(failures))


def jobs_of(all_trees: Iterable[ProcessTree]) -> list[list[Run]]:
    trees = [one for one in all_trees if one.is_finished or not all(member.ended_well for member in one.members)]
    ancestors = {key for tree in trees for key in _ancestors_of_rank(tree)}
    starters = [tree for tree in trees if tree.key in ancestors or tree.is_launcher]
    keys = {tree.key for tree in starters}
    runs = _group_into_runs(tree for tree in trees if tree.key not in keys)
    # Whatever started ranks goes with the last run that it started.
    last_started = {key: run for run in runs for tree in run for key in _ancestors_of_rank(tree)}
    by_scheduler = {name: run for run in runs for tree in run for name in _scheduler_names(tree)}
    alone: list[ProcessTree] = []
    for tree in starters:
        others = (by_scheduler[name] for name in _scheduler_names(tree) if name in by_scheduler)
        (last_started.get(tree.key) or next(others, alone)).append(tree)
    jobs: list[list[Run]] = []
    latest: dict[str, list[Run]] = {}
    for run in sorted(map(Run, [*runs, *_group_into_runs(alone)]), key=lambda run: run.dumps[0].order()):
        place = run.ranks[0].rank_dump.placement
        if place and (place.restart or place.requeue) and place.job in latest:
            latest[place.job].append(run)
        else:
            jobs.append([run])
            latest[place.job if place else ""] = jobs[-1]
    return jobs


def sort_into_runs(failures: Iterable[Failure]) -> list[Run]:
    return [run for job in sort_into_jobs(failures) for run in job]


def _ancestors_of_rank(tree: ProcessTree) -> list[str]:
    """The processes above a rank."""
    ancestors = tree.rank_dump.lineage.ancestors if tree.rank_dump.rank is not None else []
    return ancestors[ancestors.index(tree.key) + 1 :] if tree.key in ancestors else ancestors


def _scheduler_names(tree: ProcessTree) -> list[tuple[str, int]]:
    place = tree.rank_dump.placement
    return [(place.step, place.requeue or 0)] if place and place.step else []


def _group_into_runs(trees: Iterable[ProcessTree]) -> list[list[ProcessTree]]:
    """The trees of each run, by the start of the run."""
    jobs: dict[tuple[str, int], dict[str, _PartialRun]] = {}
    roots = []
    for tree in trees:
        if place := tree.rank_dump.placement:
            parts, part = jobs.setdefault((place.job, place.requeue or 0), {}), _PartialRun(tree, place)
            if (known := parts.setdefault(place.launch or tree.key, part)) is not part:
                known.add(part)
        elif tree.rank_dump.lineage.is_watched:
            roots.append([tree])
    # Processes that ran at the same time join first, so that none of a quick restart passes for a late rank.
    runs = [run for parts in jobs.values() for run in _join(_join(parts.values(), 0), LATE_RANK_SECONDS)]
    return [*(run.trees for run in sorted(runs, key=lambda run: run.started)), *roots]


def _join(parts: Iterable[_PartialRun], allowance: float) -> list[_PartialRun]:
    """Add each part to the latest run that it fits."""
    runs: list[_PartialRun] = []
    active: list[_PartialRun] = []
    for part in sorted(parts, key=lambda part: (part.started, part.first_failure)):
        active = [run for run in active[-CONCURRENT_RUNS:] if not run.is_over_at(part.started, allowance)]
        if run := next((run for run in reversed(active) if run.can_include(part, allowance)), None):
            run.add(part)
        else:
            runs.append(part)
            active.append(part)
    return runs


def first_failures(failures: Iterable[Failure]) -> set[str]:
    """The path of each job's first failure. A job that restarts counts once, or a crash loop would keep every dump.

    Give it dumps of every kind.
    """
    verdicts = (next(filter(None, map(judge, attempts)), None) for attempts in sort_into_jobs(failures))
    return {verdict.first.path for verdict in verdicts if verdict}


def survived(failures: Iterable[Failure]) -> set[str]:
    """The paths of the failures of children whose parents went on."""
    children = (child for tree in process_trees(failures) for child in tree.survived_children())
    return {dump.path for child in children for dump in child.dumps}
