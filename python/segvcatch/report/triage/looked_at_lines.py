"""Shows the jobs and the other programs that `segvcatch snapshot` has read from outside."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from segvcatch.format.model import Dump
from segvcatch.phrases import clip, rank_list
from segvcatch.report import threads
from segvcatch.report.details import gaps
from segvcatch.report.headline import context_text
from segvcatch.report.stack_lines import brief_stack_lines, titled
from segvcatch.report.terminal import Line
from segvcatch.report.text import brief_stacks
from segvcatch.report.triage.looked_at import LookedAt
from segvcatch.report.triage.rank_stacks import SHOWN_GROUPS, group_title, members_text

_STACK_LINES, _NATIVE_LINES = 36, 10
_SHOWN_PROGRAMS = 5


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
