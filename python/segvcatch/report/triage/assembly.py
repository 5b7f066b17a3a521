"""Puts a triage together: reads the dumps, groups them by bug, and sorts them into jobs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial

from segvcatch.format.model import Dump
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.hosts import suspect_hosts
from segvcatch.jobs.results import Group, JobRun, Triage, Unreadable
from segvcatch.jobs.runs import sort_into_jobs
from segvcatch.jobs.scanning import Analysis, Scanned, analyze, read_all, scan
from segvcatch.jobs.sources import find, has_vanished
from segvcatch.jobs.verdict import Run, Verdict, judge
from segvcatch.report.triage.job_runs import job_run

# Symbolizing takes a hundred times as long as skimming, so only this many jobs get it for their first failure.
_JOBS_TO_SYMBOLIZE = 100


def triage(
    places: Iterable[str], complete: Callable[[Dump], object], since: float | None = None, job_ids: Collection[str] = ()
) -> Triage:
    """`complete` symbolizes a dump and adds its findings. It must be picklable. `job_ids` leaves out all other jobs."""
    paths, unreadable = find(places)
    return triage_scanned(scan_all(paths, unreadable), unreadable, complete, since, job_ids)


def scan_all(paths: Sequence[str], unreadable: list[Unreadable]) -> list[Scanned]:
    results = read_all("Reading dumps", scan, paths).values()
    # A process that ends in an orderly way removes its record, and pruning removes dumps.
    present = (one for one in results if not (isinstance(one, Unreadable) and has_vanished(one.path)))
    return _without_copies(present, unreadable)


def triage_scanned(
    scanned: list[Scanned],
    unreadable: list[Unreadable],
    complete: Callable[[Dump], object],
    since: float | None = None,
    job_ids: Collection[str] = (),
    has_failed: bool = False,
) -> Triage:
    """`has_failed` says that these are the dumps of a command whose exit status was bad."""
    analyses: dict[str, Analysis | Unreadable] = {}

    def analyze_all(wanted: Iterable[Scanned]) -> None:
        new = list(dict.fromkeys(one.crash.path for one in wanted if one.crash.path not in analyses))
        analyses.update(read_all("Analyzing bugs", partial(analyze, complete=complete), new))

    def analysis_of(one: Scanned) -> Analysis | None:
        return analysis if isinstance(analysis := analyses.get(one.crash.path), Analysis) else None

    def is_recent(one: Failure) -> bool:
        return since is None or one.time >= since

    def is_of_wanted_job(one: Failure) -> bool:
        return not job_ids or bool(one.placement and set(one.placement.aliases).intersection(job_ids))

    set_aside = [one.failure for one in scanned if not one.is_failure and not one.failure.is_alive]
    if since is not None or job_ids:
        # A run is kept whole: its first failure is its first even if it lies before `since`.
        runs = [run.dumps for job in sort_into_jobs(one.failure for one in scanned) for run in job]
        kept = {one.path for run in runs if is_recent(run[-1]) and any(map(is_of_wanted_job, run)) for one in run}
        scanned = [one for one in scanned if one.crash.path in kept or (is_recent(one.failure) and not job_ids)]
    by_path = {one.crash.path: one for one in _fill_in_fingerprints(scanned, analyses, analyze_all, unreadable)}
    jobs = [
        [(run, verdict) for run in attempts if (verdict := judge(run, has_failed))]
        for attempts in sort_into_jobs(one.failure for one in by_path.values())
    ]

    members: dict[str, list[Scanned]] = {}
    for one in by_path.values():
        if one.is_failure and is_recent(one.failure):
            members.setdefault(one.crash.fingerprint, []).append(one)
    firsts = [by_path[verdict.first.path] for attempts in jobs for _, verdict in attempts]
    first_paths = {one.crash.path for one in firsts}
    examples = {key: min(group, key=lambda one: _example_order(one, first_paths)) for key, group in members.items()}
    crashes = [one for one in firsts if one.crash.kind == "crash"]
    unsymbolized = [one for one in crashes if not one.is_symbolized]
    analyze_all(
        [*examples.values(), *(one for one in crashes if one.is_symbolized), *unsymbolized[-_JOBS_TO_SYMBOLIZE:]]
    )

    def described(attempts: list[tuple[Run, Verdict]]) -> Iterator[tuple[Failure, JobRun]]:
        for number, (run, verdict) in enumerate(attempts, 1):
            job = job_run(run, verdict, by_path, analysis_of(by_path[verdict.first.path]))
            job.attempt, job.attempts = number, len(attempts)
            yield run.dumps[0], job

    # This comes before the groups, since a run knows the rank of a worker better than the worker's dump does.
    job_runs = sorted((pair for attempts in jobs for pair in described(attempts)), key=lambda pair: pair[0].order())
    groups = [_group(group, examples[key], analysis_of(examples[key])) for key, group in members.items()]
    return Triage(
        count=sum(group.count for group in groups),
        groups=sorted(groups, key=lambda group: -group.count),
        jobs=[job for _, job in job_runs],
        suspect_hosts=suspect_hosts(one for group in members.values() for one in group if one.crash.kind == "crash"),
        unreadable=unreadable,
        snapshots=sum(is_recent(one) and is_of_wanted_job(one) and one.path not in first_paths for one in set_aside),
    )


def _example_order(dump: Scanned, first_failures: set[str]) -> tuple[bool, bool, bool]:
    return not dump.is_symbolized, dump.crash.path not in first_failures, dump.failure.stack.is_launcher


def _without_copies(results: Iterable[Scanned | Unreadable], unreadable: list[Unreadable]) -> list[Scanned]:
    """Oldest first. A dump that lies both in its folder and at a destination counts once, as the symbolized copy."""
    distinct: dict[object, Scanned] = {}
    for one in results:
        if isinstance(one, Unreadable):
            unreadable.append(one)
            continue
        key = (one.crash.id or one.crash.path, one.crash.time, one.crash.pid)
        if key not in distinct or (one.crash.fingerprint and not distinct[key].crash.fingerprint):
            distinct[key] = one
    # A process that crashes may not get to remove its record.
    crashed = {one.failure.lineage.process for one in distinct.values() if one.crash.kind == "crash"}
    kept = (
        one for one in distinct.values() if one.crash.kind != "killed" or one.failure.lineage.process not in crashed
    )
    return sorted(kept, key=lambda one: one.failure.order())


def _fill_in_fingerprints(
    dumps: list[Scanned],
    analyses: dict[str, Analysis | Unreadable],
    analyze_all: Callable[[Iterable[Scanned]], None],
    unreadable: list[Unreadable],
) -> list[Scanned]:
    """Give each unsymbolized dump the fingerprint of one with the same stack, which is symbolized now if none is."""
    symbolized = {one.failure.trace: one for one in dumps if one.crash.fingerprint}
    waiting: dict[str, list[Scanned]] = {}
    for one in reversed(dumps):
        if not one.crash.fingerprint:
            waiting.setdefault(one.failure.trace, []).append(one)
    while waiting:
        analyze_all(alike[-1] for trace, alike in waiting.items() if trace not in symbolized)
        for trace, alike in list(waiting.items()):
            if match := symbolized.get(trace):
                facts = match.crash.fingerprint, match.failure.reaction, match.versions
            elif isinstance(analysis := analyses[alike[-1].crash.path], Analysis):
                facts = analysis.fingerprint, analysis.reaction, analysis.versions
            else:
                unreadable.append(analysis)
                alike.pop()
                if not alike:
                    del waiting[trace]
                continue
            for one in waiting.pop(trace):
                one.crash.fingerprint, reaction, versions = facts
                one.failure.fingerprint, one.failure.reaction = one.crash.fingerprint, one.failure.reaction or reaction
                own = {name for name, _ in one.versions}
                one.versions |= {(name, version) for name, version in versions if name not in own}
    return [one for one in dumps if one.crash.fingerprint]


def _group(members: Sequence[Scanned], example: Scanned, analysis: Analysis | None) -> Group:
    """`analysis` is None if the example has gone since it was scanned."""
    crashes = [one.crash for one in members]
    versions: dict[str, list[str]] = {}
    for name, version in sorted({pair for one in members for pair in one.versions}):
        versions.setdefault(name, []).append(version)
    return Group(
        fingerprint=example.crash.fingerprint,
        count=len(crashes),
        signal=example.crash.signal,
        summary=analysis.summary if analysis else example.crash.event,
        first_time=crashes[0].time,
        last_time=crashes[-1].time,
        ranks=sorted({crash.rank for crash in crashes if crash.rank is not None}),
        hosts=sorted({crash.host for crash in crashes if crash.host}),
        versions=versions,
        stack=analysis.stack if analysis else [],
        findings=analysis.findings if analysis else [],
        example=example.crash.path,
        crashes=crashes,
        kind=example.crash.kind,
    )
