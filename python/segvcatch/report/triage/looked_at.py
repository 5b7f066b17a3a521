"""What `segvcatch snapshot` says of processes that it has read from outside."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from segvcatch.format.model import Dump
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.jobs.process_trees import ProcessTree
from segvcatch.jobs.results import StackGroup
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.scanning import scanned_of
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.verdict import Run, judge
from segvcatch.phrases import clip, rank_list
from segvcatch.report import threads
from segvcatch.report.details import gaps
from segvcatch.report.headline import context_text
from segvcatch.report.stack_lines import brief_stack_lines, titled
from segvcatch.report.terminal import Line
from segvcatch.report.text import brief_stacks
from segvcatch.report.triage.naming import Naming, ownership
from segvcatch.report.triage.rank_stacks import SHOWN_GROUPS, group_title, groups_of, members_text
from segvcatch.report.triage.verdict_sentences import Narrator
from segvcatch.stack.program import program
from segvcatch.stack.stalls import duration, has_moved, may_finish
from segvcatch.stack.users import user

_STACK_LINES, _NATIVE_LINES = 36, 10
_SHOWN_PROGRAMS = 5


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


def looked_at_jobs(dumps: Mapping[str, Dump]) -> list[LookedAt]:
    """`dumps` are by path. Only Pythons are judged."""
    failures = [replace(failure_of(dump, path), kind="running") for path, dump in dumps.items() if dump.watch]
    return [_job(run, dumps) for run in sort_into_runs(failures)]


def _job(run: Run, dumps: Mapping[str, Dump]) -> LookedAt:
    named = dumps[run.ranks[0].rank_dump.path]
    name = named.job.scheduler_id or named.job.id or program(named)
    title = f"Job {name} ({ownership(program(named), user(named))}):"
    groups = groups_of(map(position_of, run.ranks))
    job = LookedAt(name, title, "idle", "", [], groups, groups[0].example)
    seconds = duration(min(one.timing.stalled for tree in run.ranks for one in tree.dumps if one.timing))

    def moves(tree: ProcessTree) -> bool:
        return any(has_moved(dumps[one.path]) and not one.stack.is_service for one in tree.dumps)

    def computing(tree: ProcessTree) -> list[str]:
        return [one.path for one in tree.dumps if may_finish(dumps[one.path]) and dumps[one.path].findings]

    if stopped := [tree for tree in run.ranks if any(dumps[one.path].process.is_stopped for one in tree.dumps)]:
        paths = [one.path for tree in stopped for one in tree.dumps if dumps[one.path].process.is_stopped]
        job.state, job.example, job.summary = "stuck", paths[0], _stopped([dumps[path] for path in paths])
        job.culprit_ranks = sorted({tree.rank for tree in stopped if tree.rank is not None})
    elif moving := list(filter(moves, run.ranks)):
        job.state, job.summary = "working", _working(moving, [tree for tree in run.ranks if not moves(tree)])
        job.example = moving[0].rank_dump.path
    elif (busy := list(filter(computing, run.ranks))) and not any(
        position_of(one).is_in_collective for one in run.ranks
    ):
        job.state, job.example = "computing", computing(busy[0])[0]
        job.summary = f"{_names(busy)}: {dumps[job.example].findings[0].summary}"
    elif not _judge_as_hung(job, run.dumps, dumps):
        job.summary = f"It is idle: it made no progress in the {seconds} that it was looked at, and waits for work."
    return job


def _stopped(dumps: Sequence[Dump]) -> str:
    ranks = rank_list(dump.job.rank for dump in dumps if dump.job.rank is not None)
    who = rank_list((dump.pid for dump in dumps), "pid") + (f" ({ranks})" if ranks else "")
    return f"A signal or a debugger has stopped {who}. `kill -CONT` lets a process go on."


def _names(trees: Sequence[ProcessTree]) -> str:
    return members_text(groups_of(map(position_of, trees)))


def _working(moving: Sequence[ProcessTree], still: Sequence[ProcessTree]) -> str:
    return f"It is working: {_names(moving)} made progress" + (f", and {_names(still)} did not." if still else ".")


def _judge_as_hung(job: LookedAt, failures: Sequence[Failure], dumps: Mapping[str, Dump]) -> bool:
    """As if a recorder had seen the stall pass its limit."""
    hung = [replace(one, kind="running" if one.stack.is_idle or one.stack.is_launcher else "hang") for one in failures]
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


def job_lines(job: LookedAt, dumps: Mapping[str, Dump]) -> list[Line]:
    """The stacks of one process of each group, the smallest group last, and then the verdict."""
    lines: list[Line] = [[(job.title, "strong")]]
    for group in reversed(job.groups[:SHOWN_GROUPS]):
        dump = dumps[group.example]
        lines += [[], group_title(group)]
        about = [f"pid {dump.pid}" + (f", at {context}" if (context := context_text(dump)) else "")]
        about += filter(None, [threads.overview(dump, threads.bystanders(dump))])
        details: list[Line] = [[(text, "plain")] for text in about]
        details += [[(f"Incomplete: {gap}", "warning")] for gap in gaps(dump)[:2]]
        lines += _indented([*details, *brief_stacks(dump, _STACK_LINES)])
    if hidden := job.groups[SHOWN_GROUPS:]:
        lines += [[], [(f"({members_text(hidden)} stand elsewhere)", "faint")]]
    command = f"In full: segvcatch symbolize {shlex.quote(job.example)}"
    return [*lines, [], [(command, "plain")], [(job.summary, "alarm" if job.state == "stuck" else "strong")]]


def program_lines(dumps: Sequence[Dump]) -> list[Line]:
    """The main thread of each process that runs no Python that we can read."""
    lines: list[Line] = []
    for dump in dumps[:_SHOWN_PROGRAMS]:
        kind = f" runs Python {dump.python.version}, which cannot be read" if dump.python.version else ""
        lines.append(
            [(f"pid {dump.pid}", "strong"), (f"{kind}: {clip(shlex.join(dump.process.command_line), 80)}", "plain")]
        )
        if thread := dump.event_thread:
            title = threads.title([thread], threads.state(dump, thread))
            lines += _indented(titled(title, brief_stack_lines(dump, thread, _NATIVE_LINES))[1:])
        lines.append([])
    if rest := dumps[_SHOWN_PROGRAMS:]:
        lines += [[(f"(not shown: {rank_list((dump.pid for dump in rest), 'pid')})", "faint")], []]
    return lines


def _indented(lines: Sequence[Line]) -> list[Line]:
    return [[("  ", "plain"), *line] for line in lines if line]
