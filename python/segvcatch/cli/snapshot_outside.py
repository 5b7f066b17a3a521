"""The part of `segvcatch snapshot` that reads processes which are not watched."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from segvcatch._settings import spare_folders
from segvcatch.format.errors import DumpError
from segvcatch.format.model import Dump
from segvcatch.phrases import rank_list
from segvcatch.report.terminal import Line, warn
from segvcatch.report.text import report_lines
from segvcatch.report.triage.looked_at import looked_at_jobs
from segvcatch.report.triage.looked_at_lines import job_lines, program_lines
from segvcatch.stack.context import shown_context
from segvcatch.store.folder import spares_in_use
from segvcatch.store.sharing import make_folders
from segvcatch.store.writing import save_in

if TYPE_CHECKING:
    from segvcatch.outside.processes import Look


class Outside:
    """Reads `pids`, saves their dumps, and says what could not be read. `named` are those that the user gave."""

    def __init__(self, pids: Sequence[int], named: Sequence[int], folder: str, interval: float, timeout: float) -> None:
        self._looks: list[Look] = []
        if pids:
            from segvcatch.outside.processes import look_at

            self._looks = look_at(pids, interval, timeout)
        problems: dict[str, list[int]] = {}
        for look in self._looks:
            if look.dump:
                look.path = _save(look.dump, folder)
            elif look.pid in named or not look.has_ended:  # children come and go
                problems.setdefault(look.problem, []).append(look.pid)
        for problem, some in problems.items():
            warn(f"{rank_list(some, 'pid')}: {problem}")
        self.is_whole = not problems
        self.dumps = {look.path: look.dump for look in self._looks if look.path and look.dump}
        self.jobs = looked_at_jobs(self.dumps, self._looks)

    def lines(self) -> list[Line]:
        if len(self.dumps) == 1:
            ((path, dump),) = self.dumps.items()
            return report_lines(dump, path)
        lines: list[Line] = [[(f"Read {len(self.dumps):,} processes from outside.", "strong")], []]
        lines += program_lines([dump for dump in self.dumps.values() if not dump.watch])
        for job in sorted(self.jobs, key=lambda job: job.state == "stuck"):
            lines += [*job_lines(job, self.dumps), []]
        return lines[:-1] if self.dumps else []

    def process_facts(self) -> list[dict[str, object]]:
        """With the keys that a watched process has."""
        facts: list[dict[str, object]] = []
        for look in self._looks:
            dump = look.dump or Dump()
            facts.append(
                {
                    **{"pid": look.pid, "host": os.uname().nodename, "rank": dump.job.rank},
                    "state": "read" if look.dump else "ended" if look.has_ended else "unreadable",
                    **{"path": look.path, "time": dump.time or None, "context": shown_context(dump)},
                    **dict.fromkeys(("step", "steps_per_second", "waiting_share")),
                    "problem": look.problem or None,
                }
            )
        return facts

    def verdicts(self) -> list[dict[str, object]]:
        return [
            {
                "job": job.name,
                "state": job.state,
                "summary": job.summary,
                "culprit_ranks": job.culprit_ranks,
                "path": job.example,
            }
            for job in self.jobs
        ]


def _save(dump: Dump, folder: str) -> str:
    """As the capture does, it tries the spare folders if it must."""
    try:
        return save_in(folder, dump)
    except DumpError:
        for spare in spare_folders():
            with contextlib.suppress(OSError, DumpError):
                make_folders(spare)
                if spare in spares_in_use():
                    return save_in(spare, dump)
        raise
