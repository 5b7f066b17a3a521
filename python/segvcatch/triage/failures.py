"""Sorts crashes into the runs of jobs, and finds the failure that began each run's trouble."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from segvcatch.dump.job import has_reusable_id
from segvcatch.dump.model import Dump
from segvcatch.dump.times import seconds
from segvcatch.triage.fingerprint import fingerprint, is_symbolized, trace, was_sent

# How far apart the clocks of one job's hosts may be, and how long a rank may take to dump after its peers give up.
CLOCK_SKEW_SECONDS = 60
# Under an id that runs share, a process that started this long after the last failure is of another run.
NEW_RUN_SECONDS = 3600


@dataclass
class Failure:
    """The little of a dump that places it among others."""

    path: str
    time: float
    started: float
    job: str | None  # None outside any job, and "" for a rank of a job with no name
    job_is_unique: bool
    restart: int | None
    is_victim: bool  # it was ended by a watchdog or from outside, so the cause lies elsewhere
    trace: str
    fingerprint: str | None  # None until it is symbolized


def failure_of(dump: Dump, path: str) -> Failure:
    """`dump` must have been through `identify`."""
    job, time = dump.job, seconds(dump.time) or 0
    return Failure(
        path=path,
        time=time,
        started=min(seconds(dump.process.armed_time) or time, time),
        job=job.id or (None if job.rank is None else ""),
        job_is_unique=bool(job.id) and not has_reusable_id(job),
        restart=job.restart,
        is_victim=is_victim(dump),
        trace=trace(dump),
        fingerprint=fingerprint(dump) if is_symbolized(dump) else None,
    )


def is_victim(dump: Dump) -> bool:
    waited = any(finding.id == "collective-timeout" and finding.confidence != "hint" for finding in dump.findings)
    return waited or was_sent(dump)


def runs(failures: Iterable[Failure], *, by_restart: bool) -> list[list[Failure]]:
    """The failures of each run, oldest first. Those of no job are left out."""
    result: list[list[Failure]] = []
    latest: dict[tuple[str, int], list[Failure]] = {}
    for failure in sorted(failures, key=lambda failure: (failure.time, failure.path)):
        if failure.job is None:
            continue
        key = failure.job, (failure.restart or 0) if by_restart else 0
        run = latest.get(key)
        if run is None or (not failure.job_is_unique and failure.started > run[-1].time + NEW_RUN_SECONDS):
            run = latest[key] = []
            result.append(run)
        run.append(failure)
    return result


def first_failure(run: list[Failure]) -> Failure:
    """The earliest, unless that is a victim and a crash of its own making came about as early."""
    culprit = next((failure for failure in run if not failure.is_victim), run[0])
    return culprit if culprit.time <= run[0].time + CLOCK_SKEW_SECONDS else run[0]
