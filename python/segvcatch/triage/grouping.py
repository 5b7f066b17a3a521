"""Puts a triage together: reads the dumps, groups them by bug, and sorts them into jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from segvcatch.dump.model import Dump
from segvcatch.triage.failures import first_failure, runs
from segvcatch.triage.hosts import suspect_hosts
from segvcatch.triage.jobs import job_run
from segvcatch.triage.model import Group, Triage, Unreadable
from segvcatch.triage.scanning import Scanned, Study, read_all, scan, study
from segvcatch.triage.sources import find

# Symbolizing takes a hundred times as long as skimming, so only this many jobs get it for their first failure.
_JOBS_TO_SYMBOLIZE = 100


def triage(places: Iterable[str], complete: Callable[[Dump], object], since: float | None = None) -> Triage:
    """`complete` adds the names and findings to a dump that has none. It must be picklable."""
    paths, unreadable = find(places)
    dumps = _without_copies(read_all("Reading dumps", scan, paths).values(), unreadable)
    studies: dict[str, Study | Unreadable] = {}

    def study_all(wanted: Iterable[Scanned]) -> None:
        new = list(dict.fromkeys(one.crash.path for one in wanted if one.crash.path not in studies))
        studies.update(read_all("Naming bugs", partial(study, complete=complete), new))

    def is_recent(one: Scanned) -> bool:
        return since is None or one.failure.time >= since

    # A job's first failure is its first even if it lies before `since`.
    by_path = {one.crash.path: one for one in dumps}
    jobs = [[by_path[f.path] for f in run] for run in runs((one.failure for one in dumps), by_restart=True)]
    jobs = [job for job in jobs if is_recent(job[-1])]
    in_jobs = {one.crash.path for job in jobs for one in job}
    dumps = [one for one in dumps if is_recent(one) or one.crash.path in in_jobs]
    dumps = _name_the_nameless(dumps, studies, study_all, unreadable)
    jobs = [named for job in jobs if (named := [one for one in job if one.crash.fingerprint])]

    members: dict[str, list[Scanned]] = {}
    for one in filter(is_recent, dumps):
        members.setdefault(one.crash.fingerprint, []).append(one)
    examples = {key: min(group, key=lambda one: not one.failure.fingerprint) for key, group in members.items()}
    firsts = [by_path[first_failure([one.failure for one in job]).path] for job in jobs]
    nameless = [one for one in firsts if not one.failure.fingerprint]
    study_all(
        [*examples.values(), *(one for one in firsts if one.failure.fingerprint), *nameless[-_JOBS_TO_SYMBOLIZE:]]
    )

    def study_of(one: Scanned) -> Study | None:
        return found if isinstance(found := studies.get(one.crash.path), Study) else None

    groups = [_group(group, examples[key], study_of(examples[key])) for key, group in members.items()]
    return Triage(
        count=sum(group.count for group in groups),
        groups=sorted(groups, key=lambda group: -group.count),
        jobs=[job_run(job, first, study_of(first)) for job, first in zip(jobs, firsts)],
        suspect_hosts=suspect_hosts(one for group in members.values() for one in group),
        unreadable=unreadable,
    )


def _without_copies(results: Iterable[Scanned | Unreadable], unreadable: list[Unreadable]) -> list[Scanned]:
    """Oldest first. A dump that lies both in its folder and at a destination counts once, as the copy with names."""
    distinct: dict[object, Scanned] = {}
    for one in results:
        if isinstance(one, Unreadable):
            unreadable.append(one)
            continue
        key = (one.crash.id or one.crash.path, one.crash.time, one.crash.pid)
        if key not in distinct or (one.crash.fingerprint and not distinct[key].crash.fingerprint):
            distinct[key] = one
    return sorted(distinct.values(), key=lambda one: (one.failure.time, one.crash.path))


def _name_the_nameless(
    dumps: list[Scanned],
    studies: dict[str, Study | Unreadable],
    study_all: Callable[[Iterable[Scanned]], None],
    unreadable: list[Unreadable],
) -> list[Scanned]:
    """Give each dump with no names the fingerprint of a twin that has them, or else of one that is symbolized now."""
    twins = {one.failure.trace: one for one in dumps if one.crash.fingerprint}
    waiting: dict[str, list[Scanned]] = {}
    for one in reversed(dumps):
        if not one.crash.fingerprint:
            waiting.setdefault(one.failure.trace, []).append(one)
    while waiting:
        study_all(alike[-1] for trace, alike in waiting.items() if trace not in twins)
        for trace, alike in list(waiting.items()):
            if twin := twins.get(trace):
                facts = twin.crash.fingerprint, twin.failure.is_victim, twin.versions
            elif isinstance(found := studies[alike[-1].crash.path], Study):
                facts = found.fingerprint, found.is_victim, found.versions
            else:
                unreadable.append(found)
                alike.pop()
                if not alike:
                    del waiting[trace]
                continue
            for one in waiting.pop(trace):
                one.crash.fingerprint, one.failure.is_victim, versions = facts
                own = {name for name, _ in one.versions}
                one.versions |= {(name, version) for name, version in versions if name not in own}
    return [one for one in dumps if one.crash.fingerprint]


def _group(members: Sequence[Scanned], example: Scanned, found: Study | None) -> Group:
    """`found` is None if the example has gone since it was scanned."""
    crashes = [one.crash for one in members]
    versions: dict[str, list[str]] = {}
    for name, version in sorted({pair for one in members for pair in one.versions}):
        versions.setdefault(name, []).append(version)
    return Group(
        fingerprint=example.crash.fingerprint,
        count=len(crashes),
        signal=example.crash.signal,
        summary=found.summary if found else example.crash.signal,
        first_time=crashes[0].time,
        last_time=crashes[-1].time,
        ranks=sorted({crash.rank for crash in crashes if crash.rank is not None}),
        hosts=sorted({crash.host for crash in crashes if crash.host}),
        versions=versions,
        stack=found.stack if found else [],
        findings=found.findings if found else [],
        example=example.crash.path,
        crashes=crashes,
    )
