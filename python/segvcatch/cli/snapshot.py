"""Show where running processes stand, and whether they are stuck. They go on running.

A PID of this host may be any process: it and its descendants are read from outside, which needs the right to ptrace.
Watched processes, on every host, are asked through the dump folder instead, which needs no right. Their answers also
have each rank's rate, and name a rank that the others keep waiting for.
The exit status is 0 if all were read or answered, 1 if one was not or a journal cannot be read, and 2 if the request
could not be written.

examples:
  segvcatch snapshot 4121                        a hung job, by the pid of its launcher
  segvcatch snapshot                             every process that runs with --watch or SEGVCATCH_WATCH=1
  segvcatch snapshot --dir /shared/dumps --job 881 --json
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import sys
import time
from dataclasses import asdict

from segvcatch._settings import Settings, parse_duration
from segvcatch.cli import BAD_INPUT
from segvcatch.cli.environment import option, settings
from segvcatch.cli.folder_reading import Problems, open_journals
from segvcatch.cli.snapshot_outside import Outside
from segvcatch.format.errors import UserError
from segvcatch.format.times import seconds
from segvcatch.jobs.failures import failure_of
from segvcatch.jobs.filtering import matching
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.outside.process_tree import with_descendants
from segvcatch.phrases import count, listing
from segvcatch.report.terminal import Line, join, wants_color, warn
from segvcatch.report.triage.pace import Pace
from segvcatch.report.triage.running_jobs import RunningJob, running_jobs
from segvcatch.stack.program import program
from segvcatch.stack.stalls import duration
from segvcatch.store.folder import find_dumps, may_be_over, with_spares
from segvcatch.store.processes import exists, is_running
from segvcatch.supervisor.asking import Asked, ask

_PRUNE_SECONDS = 2
_NAMED_PROCESSES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pids", nargs="*", type=int, metavar="PID", help="with its descendants (default: all watched processes)"
    )
    parser.add_argument(
        "--job", action="append", default=[], metavar="ID", help="only this job, by the start of an id or a name"
    )
    parser.add_argument("--dir", metavar="FOLDER", help="the job's dump folder (default: SEGVCATCH_DIR)")
    parser.add_argument(
        "--timeout", default="15s", metavar="DURATION", help="the longest wait for a process (default: 15s)"
    )
    parser.add_argument(
        "--interval",
        default="2s",
        metavar="DURATION",
        help="how long to look for progress in a process that is not watched; make it longer than a step (default: 2s)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    chosen = settings("SEGVCATCH_DIR", "SEGVCATCH_MAX_")
    if not (timeout := option("--timeout", options.timeout, parse_duration)):
        raise UserError("--timeout must be above 0")
    if not (interval := option("--interval", options.interval, parse_duration)):
        raise UserError("--interval must be above 0")
    if options.dir is not None and not os.path.isdir(options.dir):
        raise UserError(f"--dir {options.dir}: no such folder")
    folder, pids = options.dir or chosen.dir, sorted(set(options.pids))
    warnings: list[str] = []
    living = _living(folder, problems := Problems(warnings.append))
    for warning in warnings:
        warn(warning)
    living = _of_jobs(living, options.job) if options.job else living
    not_watched = sorted(set(pids) - {one.record.pid for one in living})
    local = [] if options.job else list(filter(exists, not_watched))
    below = with_descendants(local) if local else []
    asked = [one for one in living if not pids or one.record.pid in pids or (one.record.pid in below and _is_here(one))]
    for pid in (absent := sorted(set(not_watched) - set(local))):
        state = "is no watched process of that job" if options.job else "does not run on this host, and has no journal"
        warn(f"pid {pid} {state} in {folder}; for a watched job, name its dump folder with --dir")
    if not (asked or pids):
        hint = "start the job with `segvcatch run --watch` or SEGVCATCH_WATCH=1, and name its dump folder with --dir"
        warn(f"no watched process{' of that job' * bool(options.job)} is running in {folder}; name a pid, or {hint}")

    failures = ask(asked, bool(pids or options.job), timeout)
    for failure in failures:
        warn(f"the request cannot be written: {failure}")
    unwatched = [pid for pid in below if all(pid != one.record.pid for one in asked)]
    outside = Outside(unwatched, local, folder, interval, timeout)
    _print(asked, outside, not_watched, options.json)
    _prune([*(one.answer_path for one in asked), *outside.dumps], chosen)
    if failures:
        return BAD_INPUT
    is_incomplete = absent or not outside.is_whole or problems.has_skipped
    have_answered = all(one.state in ("answered", "ended") for one in asked)
    return 0 if (asked or outside.dumps) and have_answered and not is_incomplete else 1


def _is_here(one: Asked) -> bool:
    record = one.record
    return bool(
        is_running(record.system_info.boot_id, record.process.pid_namespace, record.pid, record.process.start_ticks)
    )


def _living(folder: str, problems: Problems) -> list[Asked]:
    paths = [path for each in with_spares(folder) for path in find_dumps(each, problems.skip_folder)]
    return [
        Asked(dump, path, opened.journal.path)
        for opened in open_journals(paths, problems, wait=False, only_running=True)
        for path, dump in opened.dumps
        if dump.event.kind == "running"
    ]


def _of_jobs(living: list[Asked], wanted: list[str]) -> list[Asked]:
    dumps = [(failure_of(one.record, one.record_path), program(one.record)) for one in living]
    paths = matching(wanted, dumps)
    runs = sort_into_runs(dump for dump, _ in dumps)
    paths.update(*[run.tree_of for run in runs if not paths.isdisjoint(run.tree_of)])
    return [one for one in living if one.record_path in paths]


def _print(asked: list[Asked], outside: Outside, not_watched: list[int], as_json: bool) -> None:
    missing = [one for one in asked if one.state in ("silent", "killed")]
    answered = [one for one in asked if one.state == "answered"]
    jobs, last_known = (
        running_jobs({path: dump for dump, path in (one.latest for one in some)}) for some in (answered, missing)
    )
    if as_json:
        paces = {path: pace for job in [*jobs, *last_known] for path, pace in job.pace.paces.items()}
        stacks = [*((job.name, job.groups) for job in jobs), *((job.name, job.groups) for job in outside.jobs)]
        result = {
            "processes": [*(_facts(one, paces) for one in asked), *outside.process_facts()],
            "verdicts": outside.verdicts(),
            "slow_ranks": sorted({one.rank for job in jobs for one in job.pace.slow}),
            "slow": [{"job": job.name, **asdict(one)} for job in jobs for one in job.pace.slow],
            "groups": [{"job": name, **asdict(group)} for name, groups in stacks for group in groups],
            "groups_from_records": [{"job": job.name, **asdict(group)} for job in last_known for group in job.groups],
            "not_watched": not_watched,
        }
        print(json.dumps(result, indent=2))
    elif asked or outside.dumps:
        answers = _lines(asked, jobs, missing, last_known) if asked else []
        print(join([*outside.lines(), *([[]] if asked and outside.dumps else []), *answers], wants_color(sys.stdout)))


def _job_lines(jobs: list[RunningJob], with_pace: bool) -> list[Line]:
    if len(jobs) == 1:
        return jobs[0].lines(with_pace)
    lines: list[Line] = []
    for job in jobs:
        lines += [[(job.title, "strong")], *([("  ", "plain"), *line] if line else [] for line in job.lines(with_pace))]
    return lines


def _facts(one: Asked, paces: dict[str, Pace]) -> dict[str, object]:
    dump, path = one.latest
    facts = {"pid": dump.pid, "host": dump.job.host, "rank": dump.job.rank, "state": one.state}
    pace = asdict(paces.get(path, Pace(None, None, None)))
    return {**facts, "path": path, "time": dump.time, "context": dump.context, **pace}


def _lines(asked: list[Asked], jobs: list[RunningJob], missing: list[Asked], last: list[RunningJob]) -> list[Line]:
    answered = sum(one.state == "answered" for one in asked)
    ended = [str(one.record.pid) for one in asked if one.state == "ended"]
    head = f"{answered:,} of {len(asked):,} watched process{'es' * (len(asked) > 1)} answered"
    head += f"; pid {listing(ended)} ended meanwhile." if ended else "."
    lines: list[Line] = [[(head, "strong")]]
    if jobs:
        example = shlex.quote(jobs[0].groups[0].example)
        lines += [[], *_job_lines(jobs, with_pace=True), [], [(f"In full: segvcatch symbolize {example}", "plain")]]
    if missing:
        lines.append([])
        lines += [[(_why_missing(one), "warning")] for one in missing[:_NAMED_PROCESSES]]
        if len(missing) > _NAMED_PROCESSES:
            lines.append([(f"({count(len(missing) - _NAMED_PROCESSES, 'other')} did not answer either)", "warning")])
        lines += [[], [("As they were last recorded:", "strong")], *_job_lines(last, with_pace=False)]
    return lines


def _why_missing(one: Asked) -> str:
    record = one.record
    rank = "" if record.job.rank is None else f" of rank {record.job.rank}"
    age = duration(max(time.time() - (seconds(record.time) or 0), 0))
    what = "was killed, or its host was lost" if one.state == "killed" else "did not answer"
    return f"pid {record.pid}{rank} on {record.job.host} {what}; it was last recorded {age} ago."


def _prune(paths: list[str | None], chosen: Settings) -> None:
    """No reporter follows an answer, so earlier snapshots make room here."""
    answers = set(filter(None, paths))
    for folder in set(map(os.path.dirname, answers)):
        with contextlib.suppress(OSError):
            if may_be_over(folder, chosen.max_dumps, chosen.max_bytes):
                from segvcatch.delivery.pruning import prune

                prune(folder, chosen, time.monotonic() + _PRUNE_SECONDS, keep=answers, only_snapshots=True)
