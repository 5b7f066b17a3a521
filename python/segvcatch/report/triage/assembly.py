"""Puts a triage together: reads the dumps, and describes each bug and each failed run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from segvcatch.format.model import Dump, Thread
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.jobs.filtering import Filter
from segvcatch.jobs.fingerprint import fingerprint, is_symbolized
from segvcatch.jobs.grouping import fill_in_fingerprints
from segvcatch.jobs.hosts import Suspect, suspect_hosts
from segvcatch.jobs.parallel_reading import read_all
from segvcatch.jobs.process_trees import ProcessTree, process_trees
from segvcatch.jobs.results import Group, JobRun, SuspectHost, Triage, Unreadable
from segvcatch.jobs.runs import jobs_of
from segvcatch.jobs.scanning import Analysis, Scanned, scan_all, versions_of
from segvcatch.jobs.sources import find
from segvcatch.jobs.verdict import Run, Verdict, judge
from segvcatch.outside.conversion import convert_cores
from segvcatch.phrases import count
from segvcatch.report import conclusion
from segvcatch.report.progress import ProgressBar
from segvcatch.report.stack_lines import brief_stack_lines
from segvcatch.report.terminal import join
from segvcatch.report.triage.job_runs import job_run, note_roles, recovery
from segvcatch.report.triage.overview import BUGS_IN_OVERVIEW, row_of_crashes, row_of_job
from segvcatch.stack.exceptions import fatal_chain
from segvcatch.store.reading import parse, read_bytes
from segvcatch.store.skimming import skim
from segvcatch.symbols.options import Options

# Symbolizing takes a hundred times as long as skimming, so only this many jobs get it for their first failure.
_JOBS_TO_SYMBOLIZE = 100
_STACK_LINES = 10
_ALL = Filter()


def triage(
    places: Iterable[str],
    complete: Callable[[Dump], object],
    wanted: Filter = _ALL,
    *,
    in_full: bool = True,
    search: Sequence[str] = (),
) -> Triage:
    """`complete` symbolizes a dump and adds its findings. It must be picklable. `search` is for cores' libraries."""
    paths, unreadable = find(places)
    errors = convert_cores(paths, Options(search))
    unreadable += (Unreadable.of(path, error) for path, error in errors.items())
    paths = [path for path in paths if path not in errors]
    notes: list[str] = []
    with ProgressBar("Reading dumps", len(paths)) as bar:
        scanned = scan_all(paths, unreadable, bar.advance, notes, use_cache=True)
    result = triage_scanned(scanned, unreadable, complete, wanted, in_full=in_full)
    result.notes = notes
    return result


def triage_scanned(
    scanned: list[Scanned],
    unreadable: list[Unreadable],
    complete: Callable[[Dump], object],
    wanted: Filter = _ALL,
    *,
    has_failed: bool = False,
    in_full: bool = True,
) -> Triage:
    """`has_failed` says that these are the dumps of a command whose exit status was bad.

    Unless it is wanted `in_full`, several jobs get only an overview, for which hardly any whole dump is read.
    """
    analyses: dict[str, Analysis | Unreadable] = {}

    def analyze_all(wanted: Iterable[Scanned]) -> None:
        new = list(dict.fromkeys(one.crash.path for one in wanted if one.crash.path not in analyses))
        with ProgressBar("Analyzing bugs", len(new)) as bar:
            analyses.update(read_all(partial(_analyze, complete=complete), new, bar.advance))

    def analysis_of(one: Scanned) -> Analysis | None:
        return analysis if isinstance(analysis := analyses.get(one.crash.path), Analysis) else None

    scanned = wanted.apply(scanned)
    by_path = {one.crash.path: one for one in fill_in_fingerprints(scanned, analyses, analyze_all, unreadable)}
    trees = process_trees(one.failure for one in by_path.values())
    judged = [[(run, judge(run, has_failed)) for run in attempts] for attempts in jobs_of(trees)]
    jobs = [[(run, found) for run, found in attempts if found] for attempts in judged]
    healthy = [run for attempts in judged for run, found in attempts if not found]

    listed = _failures(trees, healthy)
    # This comes before the groups, since a run knows the rank of a worker better than the worker's dump does.
    for run, verdict in chain.from_iterable(jobs):
        note_roles(run, verdict, by_path, listed)
    verdicts = {verdict.first.path: verdict for _, verdict in chain.from_iterable(jobs)}
    members: dict[str, list[Scanned]] = {}
    for one in by_path.values():
        if one.crash.path in listed and wanted.is_recent(one.failure):
            members.setdefault(one.crash.fingerprint, []).append(one)
    in_runs = {path for attempts in judged for run, _ in attempts for path in run.tree_of}
    outside = ([one for one in group if one.crash.path not in in_runs] for group in members.values())
    rows = [
        *(row_of_job(attempts, by_path) for attempts in jobs if attempts),
        *map(row_of_crashes, filter(None, outside)),
    ]
    is_overview = not in_full and len(rows) > 1 and any(jobs)

    # A culprit may stand just where its victims do.
    bugs = {key: [one for one in members[key] if _is_bug(one, verdicts.get(one.crash.path))] for key in members}
    keys = sorted(members, key=lambda key: (-len(bugs[key]), -len(members[key])))
    examples = {key: min(members[key], key=lambda one: _example_order(one, verdicts)) for key in keys}
    if is_overview:
        analyze_all(examples[key] for key in keys[:BUGS_IN_OVERVIEW] if bugs[key])
    else:
        crashes = [by_path[path] for path, verdict in verdicts.items() if verdict.first.cause in ("crash", "exception")]
        unsymbolized = [one for one in crashes if not one.is_symbolized][-_JOBS_TO_SYMBOLIZE:]
        analyze_all([*examples.values(), *(one for one in crashes if one.is_symbolized), *unsymbolized])

    def described(attempts: list[tuple[Run, Verdict]]) -> Iterator[tuple[Failure, JobRun]]:
        for number, (run, verdict) in enumerate(attempts, 1):
            job = job_run(run, verdict, by_path, analysis_of(by_path[verdict.first.path]))
            job.attempt, job.attempts = number, len(attempts)
            yield run.dumps[0], job

    job_runs = [] if is_overview else [pair for attempts in jobs for pair in described(attempts)]
    groups = [_group(members[key], examples[key], analysis_of(examples[key]), len(bugs[key])) for key in keys]
    suspects = suspect_hosts((one.failure for group in members.values() for one in group), chain.from_iterable(jobs))
    set_aside = (one.failure for one in scanned if one.failure.kind == "snapshot" or one.failure.resumed)
    return Triage(
        count=sum(group.count for group in groups),
        groups=groups,
        jobs=[job for _, job in sorted(job_runs, key=lambda pair: pair[0].order())],
        suspect_hosts=list(map(_suspect_host, suspects)),
        unreadable=unreadable,
        snapshots=sum(wanted.is_recent(one) and one.path not in verdicts for one in set_aside),
        recoveries=list(filter(None, (recovery(run, by_path) for run in healthy))),
        rows=sorted(rows, key=lambda row: row.time),
        is_overview=is_overview,
    )


def _is_bug(dump: Scanned, verdict: Verdict | None) -> bool:
    """`verdict` is the one whose first failure it is, if any."""
    failure = dump.failure
    if failure.kind == "killed":
        return bool(failure.oom_kill or (verdict and verdict.memory and verdict.memory.ran_out))
    # A rank may well abort when it has lost a peer. Any other crash is a bug, whatever led to it.
    may_follow = failure.kind != "crash" or failure.signal == "SIGABRT"
    return not (failure.is_victim or (may_follow and dump.crash.role == "followed"))


def _failures(trees: Iterable[ProcessTree], healthy: Iterable[Run]) -> set[str]:
    """The paths of the dumps that belong in a group. Where a run did not fail, only bugs and kills do."""
    dumps = [dump for tree in trees for member in tree.members for dump in member.failures]
    quiet = {dump.path for run in healthy for dump in run.dumps if not _counts_by_itself(run, dump)}
    return {dump.path for dump in dumps} - quiet


def _counts_by_itself(run: Run, dump: Failure) -> bool:
    if dump.kind == "crash":
        return True
    return dump.kind in ("exception", "killed") and not (run.is_interrupted or dump.reaction == "signalled")


def _example_order(dump: Scanned, first_failures: Container[str]) -> tuple[bool, bool, bool]:
    return not dump.is_symbolized, dump.crash.path not in first_failures, dump.failure.stack.is_launcher


def _group(members: Sequence[Scanned], example: Scanned, analysis: Analysis | None, causes: int) -> Group:
    """`analysis` is None if the example has gone since it was scanned, or if nobody will see the group."""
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
        is_bug=causes > 0,
        causes=causes,
    )


def _analyze(path: str, complete: Callable[[Dump], object]) -> Analysis:
    data = read_bytes(path)
    dump = skim(data, path)
    if not is_symbolized(dump):
        dump = parse(data, path)
        complete(dump)
    failure, thread = failure_of(dump, path), dump.event_thread or Thread()
    if raised := fatal_chain(dump):
        thread = Thread(frames=raised[0].frames)
    stack = join(brief_stack_lines(dump, thread, _STACK_LINES, values=False)).splitlines()
    return Analysis(
        fingerprint(dump), failure.reaction, conclusion.verdict(dump), stack, dump.findings, versions_of(dump)
    )


def _suspect_host(suspect: Suspect) -> SuspectHost:
    host, failures, runs = suspect.host, suspect.failures, suspect.compared_runs
    if runs:
        ground = f"crashed first in {len(failures):,} of {count(runs, 'run')}, each time in a new way, unlike its peers"
        check = "test its memory, and compare its software with theirs"
    elif any(one.hardware_error == "memory" for one in failures):
        ground, check = "reported a machine check", "test its memory"
    else:
        ground, check = "reported a GPU's hardware error", "look at `dmesg | grep Xid` and `nvidia-smi -q` there"
    summary = f"{host} {ground}. Run the job without it, and {check}."
    return SuspectHost(host, len(failures), sorted({one.fingerprint or "" for one in failures}), summary)
