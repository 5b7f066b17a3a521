"""Turn a crash into a short reproducer, and prove its cause by changing one thing at a time.

Given a command, as `segvcatch run` takes it, it runs the job and goes on from its crash. It runs the whole job again
only if no reproducer will do, and says so first. Given a dump, it works from the call that SEGVCATCH_INPUTS saved
beside it, and never starts the job. The answer goes to stdout, and the job's output to a file.

examples:
  segvcatch why train.py --epochs 3
  segvcatch why --time 30m torchrun --nproc-per-node 2 train.py
  segvcatch why dump.json
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable

from segvcatch._settings import parse_duration
from segvcatch.cli import INTERRUPTED
from segvcatch.cli.dump_argument import read_chosen_dump
from segvcatch.cli.environment import option, settings
from segvcatch.cli.run import add_command_arguments, command_of
from segvcatch.doctor.child import require_extension
from segvcatch.format.errors import UserError
from segvcatch.format.file_names import CALL_SUFFIX, READABLE_SUFFIXES, dump_of_call, split_journal_path
from segvcatch.pipeline import complete
from segvcatch.report.terminal import wants_color, warn
from segvcatch.store import reading
from segvcatch.store.folder import is_core_file
from segvcatch.why.faults import Fault

DEFAULT_RUNS, DEFAULT_TIME, DEFAULT_INPUTS = 60, "8m", 256 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(parse=parser.parse_args)
    add = parser.add_argument
    add("--json", action="store_true", help="print the answer as one JSON object")
    add("-o", "--output", metavar="DIR", help="a new or empty folder for the reproducer and the bug report (why-ID)")
    add(
        "--runs",
        type=int,
        default=DEFAULT_RUNS,
        metavar="N",
        help=f"the most runs of the whole job, the first included ({DEFAULT_RUNS})",
    )
    add(
        "--time",
        default=DEFAULT_TIME,
        metavar="DURATION",
        help=f"the most time after the job's first run ({DEFAULT_TIME})",
    )
    add_command_arguments(parser, "a program or a script, and its arguments; or a dump (default: the newest)")


def run(options: argparse.Namespace) -> int:
    if len(options.command) > 1 and _names_a_dump(options.command[:1]):  # what follows a dump is ours
        options = options.parse([*options.command[1:], options.command[0]], options)
    seconds = option("--time", options.time, parse_duration)
    if options.runs < 1:
        raise UserError(f"--runs {options.runs} is not valid: it must be 1 or more")
    require_extension()
    from segvcatch.why import processes
    from segvcatch.why.answer import LOG_NAME, make_answer
    from segvcatch.why.investigation import Investigation
    from segvcatch.why.lab import Lab, LimitReached
    from segvcatch.why.runner import Runner

    is_of_dump = options.module is None and _names_a_dump(options.command)
    name, command = ("", []) if is_of_dump else command_of(options, "why")
    crash = _read_crash(next(iter(options.command), None)) if is_of_dump else None
    is_new, folder = _make_folder(options.output)
    processes.adopt_orphans()
    _on_stop_signals(signal.default_int_handler)
    status, scratch = 0, os.path.realpath(tempfile.mkdtemp(prefix="segvcatch-why-"))
    runner = Runner(scratch, command, log := os.path.join(folder, LOG_NAME), settings().inputs or DEFAULT_INPUTS)
    try:
        investigation = Investigation(lab := Lab(runner, options.runs, seconds))
        try:
            if crash:
                investigation.of_dump(*crash)
            else:
                warn(f"running {name}, with its output in {log}")
                investigation.of_command()
        except LimitReached as limit:
            investigation.facts.stopped_by = str(limit)
        except KeyboardInterrupt:
            investigation.facts.stopped_by, status = "it was interrupted", INTERRUPTED
        finally:
            _on_stop_signals(signal.SIG_IGN)
            runner.close()
        answer = make_answer(investigation.facts, lab.tallies, lab.job_runs, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            if os.path.exists(log) and not os.path.getsize(log):
                os.unlink(log)
            if is_new:
                os.rmdir(folder)
    print(json.dumps(answer.as_json(), indent=2) if options.json else answer.as_text(wants_color(sys.stdout)))
    return status


def _on_stop_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    from segvcatch.why.processes import STOP_SIGNALS

    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _names_a_dump(words: list[str]) -> bool:
    if len(words) != 1:
        return not words
    is_id = re.fullmatch("[0-9a-f]{4,32}", words[0]) and not shutil.which(words[0])
    return (
        bool(is_id)
        or os.path.isdir(words[0])
        or is_core_file(words[0])
        or split_journal_path(words[0])[0].endswith((*READABLE_SUFFIXES, CALL_SUFFIX))
    )


def _read_crash(argument: str | None) -> tuple[str, Fault]:
    path, data = read_chosen_dump(dump_of_call(argument) if argument and argument.endswith(CALL_SUFFIX) else argument)
    dump = reading.parse(data, path)
    if not dump.is_crash:
        raise UserError(f"{path} is no crash, so there is no call to replay; `segvcatch symbolize` explains it")
    complete(dump)
    return path, Fault(dump)


def _make_folder(wanted: str | None) -> tuple[bool, str]:
    """It is private, since a reproducer holds the job's data. Returns whether it is new, and its path."""
    folder = wanted or f"why-{os.urandom(2).hex()}"
    if not os.path.lexists(folder):
        os.makedirs(folder, 0o700)
        return True, folder
    if not wanted:
        return _make_folder(None)
    if not os.path.isdir(folder) or os.listdir(folder):
        raise UserError(f"{folder} is not an empty folder, and nothing is overwritten; name another with -o")
    return False, folder
