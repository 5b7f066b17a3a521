"""A triage as text, with the jobs' verdicts first, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from segvcatch.jobs.results import Crash, Group, JobRun, Triage
from segvcatch.phrases import clock, count, listing, ranges, rank_list
from segvcatch.report.conclusion import claim
from segvcatch.report.terminal import Line, join
from segvcatch.report.triage.rank_stacks import group_lines
from segvcatch.report.triage.verdict_sentences import who

_ROLES = {"same_bug": "Same bug", "followed": "Followed", "later": "Later", "survived": "Survived"}
_KINDS_PER_JOB = 6
_RUNS_IN_LOG = 3
_BLANK: Line = []


def as_json(result: Triage) -> str:
    return json.dumps(result, default=_fields)


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _field_names(value.__class__)}


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def as_text(result: Triage, color: bool) -> str:
    totals = f"{count(result.count, 'dump')} in {count(len(result.groups), 'group')}"
    lines = [line for job in result.jobs for line in [*_job(job), _BLANK]]
    lines += [[(totals + (f", from {count(len(result.jobs), 'job')}" if result.jobs else ""), "strong")]]
    if result.snapshots:
        lines += [[(f"Set aside {count(result.snapshots, 'snapshot')}: a snapshot is not a failure.", "faint")]]
    if result.unreadable:
        lines += [_BLANK, [(f"Skipped {count(len(result.unreadable), 'unreadable file')}:", "warning")]]
        lines += [[(f"  {file.path}: {file.reason}", "plain")] for file in result.unreadable]
    for group in result.groups:
        lines += [_BLANK, *_group(group)]
    for host in result.suspect_hosts:
        lines += [_BLANK, [(host.summary, "warning")]]
    return join(lines, color)


def verdict_lines(jobs: Sequence[JobRun], command: str) -> list[Line]:
    """For the end of a log: the latest runs, the last sentence last. `command` shows more."""
    lines: list[Line] = [[(f"segvcatch: for every stack and dump, see {command}", "plain")]]
    for job in jobs[-_RUNS_IN_LOG:]:
        lines += [[(f"segvcatch: {text}", "plain")] for text in (job_title(job), job.summary)]
    return lines


def _row(label: str, text: str) -> list[Line]:
    return [[(f"  {label + ':':<10}", "faint"), (text, "plain")]] if text else []


def _group(group: Group) -> list[Line]:
    first, last = clock(group.first_time), clock(group.last_time)
    versions = "; ".join(f"{name} {listing(values)}" for name, values in group.versions.items())
    stack: list[Line] = [[(f"  {line}", "plain")] for line in group.stack]
    return [
        [(f"{group.fingerprint}  {count(group.count, 'dump')}  {group.event}  ", "strong"), (group.summary, "alarm")],
        *_row("When", f"{first} UTC" if group.count == 1 else f"first {first}, last {last} UTC"),
        *_row("Ranks", ranges(group.ranks)),
        *_row("Hosts", listing(group.hosts, 6)),
        *_row("Versions", versions),
        *(line for text in map(claim, group.findings) if text not in group.summary for line in _row("Also", text)),
        *_row("Example", group.example),
        *stack,
    ]


def _job(job: JobRun) -> list[Line]:
    kinds: dict[tuple[str, str], list[Crash]] = {}
    for crash in job.later_failures:
        kinds.setdefault((_ROLES[crash.role or "later"], crash.fingerprint), []).append(crash)
    lines: list[Line] = [[(job_title(job), "strong")], [(f"  {job.summary}", "alarm")]]
    lines += [[(f"  {job.note}", "warning")]] if job.note else []
    first = job.first_failure
    lines += _row("Dump", first.path + ("" if first.kind == "snapshot" else f", of group {first.fingerprint}"))
    lines += _row("No dump", rank_list(job.silent_ranks))
    for (role, key), crashes in list(kinds.items())[:_KINDS_PER_JOB]:
        ranks = rank_list(crash.rank for crash in crashes if crash.rank is not None)
        pids = rank_list((crash.pid for crash in crashes if crash.rank is None), "pid") if ranks else ""
        whom = count(len(crashes), "dump") + (f" of {ranks}" if ranks else "") + (f", and of {pids}" if pids else "")
        lines += _row(role, f"{who(crashes[0]) if len(crashes) == 1 else whom}, {crashes[0].event}, of group {key}")
    if len(kinds) > _KINDS_PER_JOB:
        lines += _row("And", f"{count(len(kinds) - _KINDS_PER_JOB, 'more group')}; --json lists every dump")
    # If all ranks were in one place, the first failure's group already shows that stack.
    return lines + (group_lines(job.stacks, "  ") if job.cause == "hang" or len(job.stacks) > 1 else [])


def job_title(job: JobRun) -> str:
    details = [*job.details, *([count(job.world_size, "rank")] if job.world_size else []), count(job.count, "dump")]
    return f"Job {job.name or 'with no name'} ({', '.join(details)}): {job.outcome}"
