"""Judges the jobs that `segvcatch snapshot` has read from outside: stuck, computing, working or idle."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from segvcatch.format.model import Dump
from segvcatch.jobs.children import awaits_child, may_wait_for_children
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.jobs.hangs import serves
from segvcatch.jobs.process_trees import ProcessTree
from segvcatch.jobs.results import StackGroup
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.scanning import scanned_of
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.verdict import Run, judge
from segvcatch.phrases import clip, rank_list
from segvcatch.report.triage.naming import Naming, ownership
from segvcatch.report.triage.rank_stacks import groups_of, members_text
from segvcatch.report.triage.verdict_sentences import Narrator
from segvcatch.stack.program import program
from segvcatch.stack.stalls import duration, has_moved, may_finish
from segvcatch.stack.users import user

if TYPE_CHECKING:
    from segvcatch.outside.processes import Look


@dataclass
class LookedAt:
    """One job."""

    name: str
    title: str
    state: str  # "stuck", "computing", "working" or "idle"
    summary: str
    culprit_ranks: list[int]
    groups: list[StackGroup]
    example: str  # the dump that says most


def looked_at_jobs(dumps: Mapping[str, Dump], looks: Sequence[Look]) -> list[LookedAt]:
    """`dumps` are by path. Only Pythons are judged."""
    failures = [replace(failure_of(dump, path), kind="running") for path, dump in dumps.items() if dump.watch]
    helpers = [look for look in looks if look.samples]
    return [_job(run, dumps, helpers) for run in sort_into_runs(failures)]


def _job(run: Run, dumps: Mapping[str, Dump], helpers: Sequence[Look]) -> LookedAt:
    named = dumps[run.ranks[0].rank_dump.path]
    name = named.job.scheduler_id or named.job.id or program(named)
    title = f"Job {name} ({ownership(program(named), user(named))}):"
    positions = list(map(position_of, run.ranks))
    groups = groups_of(positions)
    job = LookedAt(name, title, "idle", "", [], groups, groups[0].example)
    seconds = duration(min(one.timing.stalled for tree in run.ranks for one in tree.dumps if one.timing))

    works = {tree: _work_of(tree, dumps, helpers) for tree in run.ranks}

    def computing(tree: ProcessTree) -> list[str]:
        return [one.path for one in tree.dumps if may_finish(dumps[one.path]) and dumps[one.path].findings]

    if stopped := [tree for tree in run.ranks if any(dumps[one.path].process.is_stopped for one in tree.dumps)]:
        paths = [one.path for tree in stopped for one in tree.dumps if dumps[one.path].process.is_stopped]
        job.state, job.example, job.summary = "stuck", paths[0], _stopped([dumps[path] for path in paths])
        job.culprit_ranks = sorted({tree.rank for tree in stopped if tree.rank is not None})
    elif moving := list(filter(works.get, run.ranks)):
        still = [tree for tree in run.ranks if not works[tree]]
        job.state, job.summary = "working", f"It is working: {_names(moving)} {works[moving[0]]}"
        job.summary += f", and {_names(still)} made none." if still else "."
        job.example = moving[0].rank_dump.path
    elif (busy := list(filter(computing, run.ranks))) and not any(one.is_in_collective for one in positions):
        job.state, job.example = "computing", computing(busy[0])[0]
        job.summary = f"{_names(busy)}: {dumps[job.example].findings[0].summary}"
    elif all(map(serves, positions)) or not _judge_as_hung(job, run.dumps, dumps):
        job.summary = f"It is idle: it made no progress in the {seconds} that it was looked at, and waits for work."
    return job


def _stopped(dumps: Sequence[Dump]) -> str:
    ranks = rank_list(dump.job.rank for dump in dumps if dump.job.rank is not None)
    who = rank_list((dump.pid for dump in dumps), "pid") + (f" ({ranks})" if ranks else "")
    return f"A signal or a debugger has stopped {who}. `kill -CONT` lets a process go on."


def _names(trees: Sequence[ProcessTree]) -> str:
    return members_text(groups_of(map(position_of, trees)))


def _work_of(tree: ProcessTree, dumps: Mapping[str, Dump], helpers: Sequence[Look]) -> str:
    """How it has made progress, or nothing. `helpers` are the programs below it that are no Python."""
    leader, stack = dumps[tree.rank_dump.path], tree.rank_dump.stack
    if has_moved(leader):
        return "made progress"
    wait = leader.event_thread and leader.event_thread.wait
    call = "lock" if stack.activity == "waiting for a lock" else wait.system_call if wait else ""
    if not may_wait_for_children(stack, call, tree.rank is not None):
        return ""
    if any(has_moved(dumps[one.path]) and not one.stack.is_service for one in tree.dumps):
        return "made progress through a child"
    members = {dumps[one.path].pid for one in tree.dumps}
    for look in helpers:
        assert look.dump and look.samples
        (earlier, later), process = look.samples, look.dump.process
        is_below = any(ancestor.pid in members for ancestor in process.ancestors)
        if is_below and later.shows_work_since(earlier, awaits_child(stack, call)):
            name = f"{clip(os.path.basename(next(iter(process.command_line), '')), 40)} (pid {look.pid})"
            if later.waits_for_another_host:
                return f"may be making progress through {name}, whose job runs elsewhere"
            return f"made progress through {name}"
    return ""


def _judge_as_hung(job: LookedAt, failures: Sequence[Failure], dumps: Mapping[str, Dump]) -> bool:
    """As if a recorder had seen the stall pass its limit."""

    def may_rest(one: Failure) -> bool:
        is_child = one.lineage.leader != one.lineage.process
        return one.stack.is_serving or one.stack.is_launcher or (one.stack.is_idle and is_child)

    hung = [replace(one, kind="running" if may_rest(one) else "hang") for one in failures]
    for run in sort_into_runs(hung):
        if verdict := judge(run):
            crashes = {one.path: scanned_of(dumps[one.path], one).crash for one in run.dumps}
            for path, crash in crashes.items():
                crash.rank = run.tree_of[path].rank
            blamed = [dumps[one.path] for tree in verdict.culprits for one in tree.dumps] or [dumps[verdict.first.path]]
            job.state, job.example = "computing" if any(map(may_finish, blamed)) else "stuck", verdict.first.path
            job.summary = Narrator(verdict, Naming(run, crashes), "", "must be looked at separately").summary()
            job.culprit_ranks = sorted({tree.rank for tree in verdict.culprits if tree.rank is not None})
            job.groups = groups_of(map(position_of, run.ranks))
            return True
    return False
