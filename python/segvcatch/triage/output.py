"""A triage as text, with the jobs' first failures last, and as JSON."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass
from typing import Any

from segvcatch.render.facts import claim
from segvcatch.render.lines import Line, join
from segvcatch.stacks.wording import count, listing, ranges
from segvcatch.triage.jobs import clock, who
from segvcatch.triage.model import Crash, Group, JobRun, Triage

_ROLES = {"same_bug": "Same bug", "followed": "Followed", "later": "Later"}
_KINDS_PER_JOB = 6
_BLANK: Line = []


def as_json(result: Triage) -> str:
    return json.dumps(result, default=_fields).replace("\x7f", "\\u007f")


def _fields(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        raise TypeError(type(value))
    return {field.name: getattr(value, field.name) for field in fields(value)}


def as_text(result: Triage, color: bool) -> str:
    totals = f"{count(result.count, 'dump')} in {count(len(result.groups), 'group')}"
    lines: list[Line] = [[(totals + (f", from {count(len(result.jobs), 'job')}" if result.jobs else ""), "strong")]]
    if result.unreadable:
        lines += [_BLANK, [(f"Skipped {count(len(result.unreadable), 'unreadable file')}:", "warning")]]
        lines += [[(f"  {file.path}: {file.reason}", "plain")] for file in result.unreadable]
    for group in result.groups:
        lines += [_BLANK, *_group(group)]
    for host in result.suspect_hosts:
        lines += [_BLANK, [(host.summary, "warning")]]
    for job in result.jobs:
        lines += [_BLANK, *_job(job)]
    return join(lines, color)


def _row(label: str, text: str) -> list[Line]:
    return [[(f"  {label + ':':<10}", "faint"), (text, "plain")]] if text else []


def _group(group: Group) -> list[Line]:
    first, last = clock(group.first_time), clock(group.last_time)
    versions = "; ".join(f"{name} {listing(values)}" for name, values in group.versions.items())
    stack: list[Line] = [[(f"  {line}", "plain")] for line in group.stack]
    return [
        [(f"{group.fingerprint}  {count(group.count, 'dump')}  {group.signal}  ", "strong"), (group.summary, "alarm")],
        *_row("When", f"{first} UTC" if group.count == 1 else f"first {first}, last {last} UTC"),
        *_row("Ranks", ranges(group.ranks)),
        *_row("Hosts", listing(group.hosts, 6)),
        *_row("Versions", versions),
        *(line for text in map(claim, group.findings) if text != group.summary for line in _row("Also", text)),
        *_row("Example", group.example),
        *stack,
    ]


def _job(job: JobRun) -> list[Line]:
    details = [job.launcher, job.world_size and count(job.world_size, "rank"), job.restart and f"restart {job.restart}"]
    title = (
        f"Job {job.id or 'with no name'} ({', '.join(map(str, filter(None, [*details, count(job.count, 'dump')])))})"
    )
    kinds: dict[tuple[str, str], list[Crash]] = {}
    for crash in job.later_failures:
        kinds.setdefault((_ROLES[crash.role or "later"], crash.fingerprint), []).append(crash)
    lines: list[Line] = [[(title, "strong")], [(f"  {job.summary}", "alarm")]]
    lines += [[(f"  {job.note}", "warning")]] if job.note else []
    lines += _row("Dump", f"{job.first_failure.path}, of group {job.first_failure.fingerprint}")
    for (role, key), crashes in list(kinds.items())[:_KINDS_PER_JOB]:
        ranks = ranges(crash.rank for crash in crashes if crash.rank is not None)
        whom = count(len(crashes), "dump") + (f" of ranks {ranks}" if ranks else "")
        lines += _row(role, f"{who(crashes[0]) if len(crashes) == 1 else whom}, {crashes[0].signal}, of group {key}")
    if len(kinds) > _KINDS_PER_JOB:
        lines += _row("And", f"{count(len(kinds) - _KINDS_PER_JOB, 'more group')}; --json lists every dump")
    return lines
