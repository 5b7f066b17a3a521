"""Sends the verdict on a job that hangs, and withdraws it when the job moves again. A recorder has this done."""

from __future__ import annotations

import os
from typing import NamedTuple

from segvcatch import _settings
from segvcatch.delivery.notifying import are_told, notify
from segvcatch.jobs.results import Crash, JobRun, Triage
from segvcatch.pipeline import complete
from segvcatch.report.triage.assembly import triage_scanned
from segvcatch.supervisor.command_dumps import Command

_NOTIFY_SECONDS = 10  # with its retries

Dumps = list[tuple[str, int]]  # each one's id and pid


class Outcome(NamedTuple):
    is_settled: bool  # the webhook knows how this host stands
    problems: list[str]


def alert(journal: str, run: str, started: float, hung: Dumps, resumed: Dumps, may_wait: bool) -> Outcome:
    """`hung` and `resumed` are of that journal's hangs. If it `may_wait`, it sends no verdict that lacks a rank."""
    url, folder = _settings.from_environment()[0].notify_url, os.path.dirname(journal)
    # Of a large job's hosts, all but the first stop here, and read no journal.
    told = are_told([*hung, *resumed], url, folder) if url else []
    is_untold, is_outdated = bool(url and hung) and not any(told[: len(hung)]), any(told[len(hung) :])
    if not (is_untold or is_outdated):
        return Outcome(True, [])
    result = triage_scanned(Command([folder], run, os.getpid(), started, True).dumps(), [], complete)
    jobs = [job for job in result.jobs if _has_any(_dumps_of(job), hung)]
    if may_wait and not all(map(_has_every_rank, jobs)):
        return Outcome(False, [])
    recoveries = [one for one in result.recoveries if _has_any(one.dumps, resumed)]
    news = Triage(jobs=list(filter(_is_ours_to_send, jobs)), recoveries=recoveries)
    problems = notify(news, url, folder, _NOTIFY_SECONDS).problems
    return Outcome(bool(jobs or (recoveries and not is_untold)) and not problems, problems)


def _dumps_of(job: JobRun) -> list[Crash]:
    return [job.first_failure, *job.later_failures]


def _has_any(dumps: list[Crash], wanted: Dumps) -> bool:
    return not {(one.id, one.pid) for one in dumps}.isdisjoint(wanted)


def _has_every_rank(job: JobRun) -> bool:
    return len({one.rank for one in _dumps_of(job)} - {None}) >= (job.world_size or 0)


def _is_ours_to_send(job: JobRun) -> bool:
    """Hosts that do not share the folder cannot see who has sent it, and leave it to that of rank 0."""
    return 0 not in job.silent_ranks[:1] or len(job.rank_hosts) > 1
