"""What the answers to `segvcatch snapshot` say of each job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from segvcatch.format.file_names import IN_JOURNAL
from segvcatch.format.model import Dump
from segvcatch.jobs.failures import failure_of
from segvcatch.jobs.parallel_reading import read_all
from segvcatch.jobs.results import Unreadable
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.slow_ranks import Look, looks_of
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.verdict import Run
from segvcatch.report.terminal import Line
from segvcatch.report.triage.naming import ownership
from segvcatch.report.triage.pace import JobPace
from segvcatch.report.triage.rank_stacks import group_lines, groups_of
from segvcatch.stack.program import program
from segvcatch.stack.users import user
from segvcatch.store.skimming import skim_file


class RunningJob:
    def __init__(self, run: Run, dumps: Mapping[str, Dump], looks: Mapping[str, list[Look]]) -> None:
        named = dumps[run.ranks[0].rank_dump.path]
        self.name = named.job.scheduler_id or named.job.id or program(named)
        self.title = f"Job {self.name} ({ownership(program(named), user(named))}):"
        self.groups = groups_of(map(position_of, run.ranks))
        self.pace = JobPace(run, dumps, looks)

    def lines(self, with_pace: bool) -> list[Line]:
        pace = self.pace.lines() if with_pace else []
        return [*pace, *([[]] if pace else []), *group_lines(self.groups)]


def running_jobs(dumps: Mapping[str, Dump]) -> list[RunningJob]:
    """`dumps` are by path. Several jobs may share the folder, and each has a rank 0."""
    sampled = [
        path for path, dump in dumps.items() if dump.distributed and dump.event.request and IN_JOURNAL not in path
    ]
    results = read_all(_read_looks, sampled, lambda _: None)
    looks = {path: one for path, one in results.items() if not isinstance(one, Unreadable)}
    failures = [replace(failure_of(dump, path), kind="running") for path, dump in dumps.items()]
    return [RunningJob(run, dumps, looks) for run in sort_into_runs(failures)]


def _read_looks(path: str) -> list[Look]:
    """A journal's brief has no samples."""
    watch = skim_file(path).watch
    return looks_of(watch.samples) if watch and watch.samples else []
