"""A triage as text, which starts with the table of jobs, and as JSON."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Sequence

from segvcatch.jobs.results import NOT_PRINTED, Crash, Group, JobRun, Row, Triage
from segvcatch.phrases import clip, clock, count, listing, ranges, rank_list
from segvcatch.report.conclusion import claim, further_causes
from segvcatch.report.terminal import Line, join, table
from segvcatch.report.triage.naming import ownership, who
from segvcatch.report.triage.overview import BUGS_IN_OVERVIEW, HEADINGS, cells
from segvcatch.report.triage.rank_stacks import group_lines

_ROLES = {"same_bug": "Same bug", "followed": "Followed", "later": "Later", "survived": "Survived"}
_KINDS_PER_JOB, _HOSTS = 6, 6
_RUNS_IN_LOG = 3
_UNREADABLE_FILES = 10
_COLUMN_WIDTHS = (6, 16, 16, 16, 24, 9, 60, 80)
CORRECTION = "correction: more is known now, and this replaces the earlier verdict"
_BLANK: Line = []


def as_json(result: Triage) -> str:
    # A finding also keeps the fields of later releases, which are no part of this output.
    hidden = {"unknown", *NOT_PRINTED}

    def fields_of(one: object) -> dict[str, object]:
        fields = vars(one)
        return fields if hidden.isdisjoint(fields) else {name: fields[name] for name in fields if name not in hidden}

    return json.dumps(result, default=fields_of)


def as_text(result: Triage, color: bool, command: str, width: int) -> str:
    """`command` is how triage was called, without its options. An overview's lines are cut at `width`."""
    parts = [gap_lines(result), _table(result.rows)]
    hosts: list[Line] = [[(host.summary, "warning")] for host in result.suspect_hosts]
    if result.is_overview:
        parts += [_bug_list(result, width), hosts]
        parts.append([[(f"One job's verdict and stacks: {command} --job {result.rows[-1].short_id}", "faint")]])
    else:
        # A crash that is of no job is shown nowhere else.
        groups = [group for group in result.groups if group.is_bug or not all(one.role for one in group.crashes)]
        parts += (_job(job, {group.fingerprint for group in groups}) for job in result.jobs)
        parts += [_totals(result), *map(_group, groups), hosts]
    return join([line for part in parts if part for line in (*part, _BLANK)][:-1], color)


def gap_lines(result: Triage) -> list[Line]:
    """What could not be read, and so is missing from all that follows."""
    missing = result.missing
    texts = [f"  {file.path}: {file.reason}" for file in missing[:_UNREADABLE_FILES]]
    if (more := len(missing) - len(texts)) > 0:
        texts.append(f"  and {more:,} more, which --json lists")
    if any(file.reason == os.strerror(errno.EACCES) for file in missing):
        texts.append("  A group can read what is written to a folder of its own that has `chmod g+rwxs`.")
    title = f"{count(len(missing), 'file')} cannot be read, so jobs may be missing or misjudged:"
    lines: list[Line] = [[(text, "warning")] for text in [*([title] if texts else []), *texts, *result.notes]]
    if foreign := len(result.unreadable) - len(missing):
        lines.append([(f"Ignored {count(foreign, 'file')} of other programs, which --json lists.", "faint")])
    return lines


def _table(rows: Sequence[Row]) -> list[Line]:
    """A column that is empty throughout is left out. Enough of a name stays for --job."""
    texts = [list(map(clip, cells(row), _COLUMN_WIDTHS)) for row in rows]
    columns = [index for index in range(len(HEADINGS)) if any(row[index] != "-" for row in texts)]
    return (
        table([HEADINGS[index] for index in columns], [[row[index] for index in columns] for row in texts])
        if rows
        else []
    )


def _bug_list(result: Triage, width: int) -> list[Line]:
    bugs = [group for group in result.groups if group.is_bug]
    latest = {row.fingerprint: row.short_id for row in result.rows}
    rows = [(f"{bug.causes:,}", latest.get(bug.fingerprint, "-"), bug.summary) for bug in bugs[:BUGS_IN_OVERVIEW]]
    title = f"The largest {len(rows)} of {len(bugs):,} bugs" if len(bugs) > len(rows) else count(len(bugs), "bug")
    lines = table(("Dumps", "As in", title), rows) if bugs else []
    return [[(clip(text, width), style)] for ((text, style),) in lines]


def _totals(result: Triage) -> list[Line]:
    bugs = sum(group.is_bug for group in result.groups)
    totals = f"{count(bugs, 'bug')} in {count(result.count, 'dump')}"
    totals += f", from {count(len(result.jobs), 'job')}" if result.jobs else ""
    # A hang that shows only in the dumps of the job's end has no group of its own.
    lines: list[Line] = [[(totals, "strong")]] if bugs or not result.jobs else []
    if result.snapshots:
        lines.append([(f"Set aside {count(result.snapshots, 'snapshot')}: a snapshot is not a failure.", "faint")])
    return lines


def verdict_lines(jobs: Sequence[JobRun], command: str, is_correction: bool = False) -> list[str]:
    """For the end of a log: the latest runs, the last sentence last. `command` shows more."""
    lines = [CORRECTION if is_correction else f"for every stack and dump, see {command}"]
    return lines + [text for job in jobs[-_RUNS_IN_LOG:] for text in (job_title(job), job.summary)]


def _row(label: str, text: str) -> list[Line]:
    return [[(f"  {label + ':':<10}", "faint"), (text, "plain")]] if text else []


def _group(group: Group) -> list[Line]:
    # The summary is the best finding's, unless that is a hint.
    claims = map(claim, [*group.findings[:1], *further_causes(group.findings)])
    findings = [("Also", text) for text in claims if text not in group.summary]
    stack: list[Line] = [[(f"  {line}", "plain")] for line in group.stack]
    return [
        [(f"{group.fingerprint}  {count(group.count, 'dump')}  {group.event}  ", "strong"), (group.summary, "alarm")],
        *(line for label, text in [*findings, *group_facts(group, _HOSTS)] for line in _row(label, text)),
        *stack,
    ]


def group_facts(group: Group, most_hosts: int) -> list[tuple[str, str]]:
    first, last = clock(group.first_time), clock(group.last_time)
    return [
        ("When", f"{first} UTC" if first == last else f"first {first}, last {last} UTC"),
        ("Ranks", ranges(group.ranks)),
        ("Hosts", listing(group.hosts, most_hosts)),
        ("Versions", "; ".join(f"{name} {listing(values)}" for name, values in group.versions.items())),
        ("Example", group.example),
    ]


def _job(job: JobRun, bugs: set[str]) -> list[Line]:
    def of_bug(fingerprint: str) -> str:
        return f", of bug {fingerprint}" if fingerprint in bugs else ""

    kinds: dict[tuple[str, str], list[Crash]] = {}
    for crash in job.later_failures:
        kinds.setdefault((_ROLES[crash.role or "later"], crash.fingerprint), []).append(crash)
    lines: list[Line] = [[(job_title(job), "strong")], [(f"  {job.summary}", "alarm")]]
    lines += [[(f"  {job.note}", "warning")]] if job.note else []
    first = job.first_failure
    lines += _row("Program", ownership(job.program, job.user))
    lines += _row("Dump", first.path + of_bug(first.fingerprint))
    lines += _row("No dump", rank_list(job.silent_ranks))
    for (role, key), crashes in list(kinds.items())[:_KINDS_PER_JOB]:
        ranks = rank_list(crash.rank for crash in crashes if crash.rank is not None)
        pids = rank_list((crash.pid for crash in crashes if crash.rank is None), "pid") if ranks else ""
        whom = count(len(crashes), "dump") + (f" of {ranks}" if ranks else "") + (f", and of {pids}" if pids else "")
        lines += _row(role, f"{who(crashes[0]) if len(crashes) == 1 else whom}, {crashes[0].event}{of_bug(key)}")
    if len(kinds) > _KINDS_PER_JOB:
        lines += _row("And", f"{count(len(kinds) - _KINDS_PER_JOB, 'more group')}; --json lists every dump")
    # If all ranks were in one place, the first failure's bug already shows that stack.
    is_shown = job.cause != "hang" and len(job.stacks) <= 1 and first.fingerprint in bugs
    return lines + ([] if is_shown else group_lines(job.stacks, "  "))


def job_title(job: JobRun) -> str:
    details = [*job.details, *([count(job.world_size, "rank")] if job.world_size else []), count(job.count, "dump")]
    return f"Job {job.name or job.short_id} ({', '.join(details)}): {job.outcome}"
