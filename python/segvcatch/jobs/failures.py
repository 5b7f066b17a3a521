"""Tells pruning which dumps began the trouble of their jobs, by the same verdict that triage gives."""

from __future__ import annotations

from collections.abc import Iterable

from segvcatch.jobs.evidence import Failure, failure_of
from segvcatch.jobs.runs import sort_into_jobs
from segvcatch.jobs.verdict import judge

__all__ = ["Failure", "failure_of", "first_failures"]


def first_failures(failures: Iterable[Failure]) -> set[str]:
    """The path of each job's first failure. A job that restarts counts once, or a crash loop would keep every dump.

    Give it dumps of every kind, and set `is_alive` on the records of processes that still run.
    """
    verdicts = (next(filter(None, map(judge, attempts)), None) for attempts in sort_into_jobs(failures))
    return {verdict.first.path for verdict in verdicts if verdict}
