"""Ask the watched processes of the dump folder, on every host, where they stand. They go on running.

The request and the answers travel through the dump folder, so no signal is sent and no ptrace right is needed.
The exit status is 0 if all answered, 1 if one did not or is not watched, and 2 if the request could not be written.

examples:
  segvcatch snapshot                             every process that runs with --watch or SEGVCATCH_WATCH=1
  segvcatch snapshot 4121 4122                   those with these pids, on any host
  segvcatch snapshot --dir /shared/dumps --json
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import sys
import time
from dataclasses import asdict, dataclass, replace

from segvcatch._settings import Settings, parse_duration
from segvcatch.cli import BAD_INPUT
from segvcatch.cli.environment import option, settings
from segvcatch.cli.folder_reading import open_journals
from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.jobs.failures import failure_of
from segvcatch.jobs.results import StackGroup
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.stack_groups import position_of
from segvcatch.phrases import count, listing
from segvcatch.report.progress import ProgressBar
from segvcatch.report.terminal import Line, join, wants_color, warn
from segvcatch.report.triage.rank_stacks import group_lines, groups_of
from segvcatch.stack.program import program
from segvcatch.stack.stalls import duration
from segvcatch.store.folder import find_dumps, may_be_over, with_spares
from segvcatch.store.journals import Journal, read_journal, running_journals
from segvcatch.store.processes import exists
from segvcatch.store.reading import open_file
from segvcatch.store.records import ProcessKey, process_key
from segvcatch.store.request import Request

JobGroups = tuple[str, list[StackGroup]]

_POLL_SECONDS = 0.2
_TURN_SECONDS = 60  # the longest wait for another's request to end
_ABSENCE_SECONDS = 1  # where files cannot be renamed, a journal is absent while it is replaced
_PRUNE_SECONDS = 2
_NAMED_PROCESSES = 10


@dataclass
class Asked:
    record: Dump  # its last state
    record_path: str
    journal: str
    answer: Dump | None = None
    answer_path: str | None = None
    state: str = "silent"  # or "answered", "ended" or "killed"

    @property
    def latest(self) -> tuple[Dump, str]:
        return self.answer or self.record, self.answer_path or self.record_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pids", nargs="*", type=int, metavar="PID", help="by default, all watched processes")
    parser.add_argument("--dir", metavar="FOLDER", help="the job's dump folder (default: SEGVCATCH_DIR)")
    parser.add_argument(
        "--timeout", default="15s", metavar="DURATION", help="the longest wait for answers (default: 15s)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    chosen = settings("SEGVCATCH_DIR", "SEGVCATCH_MAX_")
    if not (timeout := option("--timeout", options.timeout, parse_duration)):
        raise UserError("--timeout must be above 0")
    if options.dir is not None and not os.path.isdir(options.dir):
        raise UserError(f"--dir {options.dir}: no such folder")
    folder, pids = options.dir or chosen.dir, sorted(set(options.pids))
    asked = [one for one in _living(folder) if not pids or one.record.pid in pids]
    not_watched = sorted(set(pids) - {one.record.pid for one in asked})
    hint = "start the job with `segvcatch run --watch` or SEGVCATCH_WATCH=1, and name its dump folder with --dir"
    for pid in not_watched:
        state = "is not watched" if exists(pid) else "does not run on this host, and is not watched on another"
        warn(f"pid {pid} {state}: no journal in {folder} has it, so nothing was sent to it; {hint}")
    if not (asked or pids):
        warn(f"no watched process is running in {folder}; {hint}")

    failures = _ask(asked, bool(pids), timeout)
    for failure in failures:
        warn(f"the request cannot be written: {failure}")
    _print(asked, not_watched, options.json)
    _prune(asked, chosen)
    if failures:
        return BAD_INPUT
    return 0 if asked and not not_watched and all(one.state in ("answered", "ended") for one in asked) else 1


def _living(folder: str) -> list[Asked]:
    paths = [path for each in with_spares(folder) for path in find_dumps(each)]
    return [
        Asked(dump, path, opened.journal.path)
        for opened in open_journals(paths, warn, wait=False, only_running=True)
        for path, dump in opened.dumps
        if dump.event.kind == "running"
    ]


class _Answers:
    """Follows one journal."""

    def __init__(self, path: str) -> None:
        self.pending: dict[ProcessKey, Asked] = {}
        self._path = path
        self._version: tuple[int, int, int] | None = None
        self._last_seen = time.monotonic()

    def collect(self, request_id: str, is_last: bool = False) -> None:
        """Take those out of `pending` that have answered or ended."""
        try:
            with open_file(self._path) as file:  # NFS answers a plain `stat` from its cache
                status = os.fstat(file.fileno())
            version, self._last_seen = (status.st_ino, status.st_size, status.st_mtime_ns), time.monotonic()
            if is_last or version != self._version:
                self._read(read_journal(self._path), request_id, is_last)
                self._version = version
        except (OSError, DumpError):
            if time.monotonic() - self._last_seen > _ABSENCE_SECONDS:  # a run that ends well takes its journal along
                self._end_all_but([])

    def _read(self, journal: Journal, request_id: str, is_last: bool) -> None:
        is_running = not is_last or bool(running_journals([journal], wait=False))
        running = []
        for path, dump in journal.dumps(is_running):
            key, kind = process_key(dump), dump.event.kind
            if not (one := self.pending.get(key)):
                continue
            if dump.event.request == request_id:
                one.answer, one.answer_path, one.state = dump, path, "answered"
                del self.pending[key]
            elif kind in ("running", "killed"):
                one.record, one.record_path = dump, path
                running.append(key)
                if kind == "killed":
                    self.pending.pop(key).state = "killed"
        if not journal.notes:
            self._end_all_but(running)

    def _end_all_but(self, running: list[ProcessKey]) -> None:
        for key in self.pending.keys() - running:
            self.pending.pop(key).state = "ended"


def _ask(asked: list[Asked], by_pid: bool, timeout: float) -> list[str]:
    """Fill in the answers. Returns why the request could not be written, for each folder where it could not."""
    request_id, failures = os.urandom(8).hex(), []
    journals = {path: _Answers(path) for path in {one.journal for one in asked}}
    folders: dict[str, list[_Answers]] = {}
    for one in asked:
        journals[one.journal].pending[process_key(one.record)] = one
    for path, answers in journals.items():
        folders.setdefault(os.path.dirname(path), []).append(answers)
    pids = sorted({one.record.pid for one in asked if by_pid})
    requests = {folder: Request(folder, request_id, pids) for folder in folders}
    start = time.monotonic()
    deadline = start + timeout
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(ProgressBar("Waiting for answers", len(asked)))
        for request in requests.values():
            stack.callback(request.withdraw)
        while requests and time.monotonic() < deadline:
            for folder, request in list(requests.items()):
                try:
                    if not request.post() and time.monotonic() < start + _TURN_SECONDS:
                        deadline = time.monotonic() + timeout
                except OSError as error:
                    failures.append(f"{request.path}: {error.strerror}")
                    requests.pop(folder)
                    continue
                for answers in (answers for answers in folders[folder] if answers.pending):
                    answers.collect(request_id)
                if not any(answers.pending for answers in folders[folder]):
                    requests.pop(folder).withdraw()
            bar.update(len(asked) - sum(len(answers.pending) for answers in journals.values()))
            time.sleep(_POLL_SECONDS if requests else 0)
    for answers in (answers for answers in journals.values() if answers.pending):
        answers.collect(request_id, is_last=True)
    return failures


def _print(asked: list[Asked], not_watched: list[int], as_json: bool) -> None:
    answered = [one for one in asked if one.state == "answered"]
    missing = [one for one in asked if one.state in ("silent", "killed")]
    groups, last_known = _groups_by_job(answered), _groups_by_job(missing)
    if as_json:
        result = {
            "processes": list(map(_facts, asked)),
            "groups": [{"job": job, **asdict(group)} for job, some in groups for group in some],
            "groups_from_records": [{"job": job, **asdict(group)} for job, some in last_known for group in some],
            "not_watched": not_watched,
        }
        print(json.dumps(result, indent=2))
    elif asked:
        print(join(_lines(asked, groups, missing, last_known), wants_color(sys.stdout)))


def _groups_by_job(asked: list[Asked]) -> list[JobGroups]:
    """Several jobs may share the folder, and each has a rank 0."""
    dumps = {path: dump for dump, path in (one.latest for one in asked)}
    failures = [replace(failure_of(dump, path), kind="running") for path, dump in dumps.items()]
    result = []
    for run in sort_into_runs(failures):
        named = dumps[run.ranks[0].rank_dump.path]
        name = named.job.scheduler_id or named.job.id or program(named)
        result.append((name, groups_of(map(position_of, run.ranks))))
    return result


def _job_lines(jobs: list[JobGroups]) -> list[Line]:
    if len(jobs) == 1:
        return group_lines(jobs[0][1])
    lines: list[Line] = []
    for name, groups in jobs:
        lines += [[(f"Job {name}:", "strong")], *group_lines(groups, "  ")]
    return lines


def _facts(one: Asked) -> dict[str, object]:
    dump, path = one.latest
    facts = {"pid": dump.pid, "host": dump.job.host, "rank": dump.job.rank, "state": one.state}
    return {**facts, "path": path, "time": dump.time, "context": dump.context}


def _lines(asked: list[Asked], groups: list[JobGroups], missing: list[Asked], last: list[JobGroups]) -> list[Line]:
    answered = sum(one.state == "answered" for one in asked)
    ended = [str(one.record.pid) for one in asked if one.state == "ended"]
    head = f"{answered:,} of {len(asked):,} watched process{'es' * (len(asked) > 1)} answered"
    head += f"; pid {listing(ended)} ended meanwhile." if ended else "."
    lines: list[Line] = [[(head, "strong")]]
    if groups:
        example = shlex.quote(groups[0][1][0].example)
        lines += [[], *_job_lines(groups), [], [(f"In full: segvcatch symbolize {example}", "plain")]]
    if missing:
        lines.append([])
        lines += [[(_why_missing(one), "warning")] for one in missing[:_NAMED_PROCESSES]]
        if len(missing) > _NAMED_PROCESSES:
            lines.append([(f"({count(len(missing) - _NAMED_PROCESSES, 'other')} did not answer either)", "warning")])
        lines += [[], [("As they were last recorded:", "strong")], *_job_lines(last)]
    return lines


def _why_missing(one: Asked) -> str:
    record = one.record
    rank = "" if record.job.rank is None else f" of rank {record.job.rank}"
    age = duration(max(time.time() - (seconds(record.time) or 0), 0))
    what = "was killed, or its host was lost" if one.state == "killed" else "did not answer"
    return f"pid {record.pid}{rank} on {record.job.host} {what}; it was last recorded {age} ago."


def _prune(asked: list[Asked], chosen: Settings) -> None:
    """No reporter follows an answer, so earlier snapshots make room here."""
    answers = {one.answer_path for one in asked if one.answer_path}
    for folder in set(map(os.path.dirname, answers)):
        with contextlib.suppress(OSError):
            if may_be_over(folder, chosen.max_dumps, chosen.max_bytes):
                from segvcatch.delivery.pruning import prune

                prune(folder, chosen, time.monotonic() + _PRUNE_SECONDS, keep=answers, only_snapshots=True)
