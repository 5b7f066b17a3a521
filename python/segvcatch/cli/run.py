"""Run a command, and catch the crashes of every Python process below it: ranks, workers and subprocesses.

It sets SEGVCATCH_AUTO=1, so each Python that has segvcatch installed imports it at its start, and warns if
none does. Signals, standard streams and the exit status pass through.
A script or a module runs under the Python that runs segvcatch.

With --watch, hangs, uncaught exceptions, exits, signals and kills are explained too. If the command fails, the last
lines of its log say why, and which rank is to blame. SEGVCATCH_NOTIFY_URL gets that verdict, with or without --watch.
It gets that of a hang while the job still runs.

--end-after turns watching on, and ends a job that has made no progress for that long, on every host. The exit status
is then 124. A job that works or is idle is never ended.

examples:
  segvcatch run train.py --epochs 3
  segvcatch run --watch torchrun --nproc-per-node 8 train.py
  segvcatch run --end-after 20m srun python train.py
  segvcatch run -m pytest
"""

from __future__ import annotations

import argparse
import os
import signal
import sys

import segvcatch
from segvcatch._settings import MAX_HANG_SECONDS, RUN_VARIABLE, parse_duration
from segvcatch.cli.environment import option, settings
from segvcatch.format.errors import UserError
from segvcatch.report.terminal import warn
from segvcatch.supervisor.cgroup import oom_kills


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--watch", action="store_true", help="also explain hangs, exceptions and kills; print a verdict"
    )
    parser.add_argument(
        "--end-after", metavar="DURATION", help="end a job that has hung for so long, and exit with 124"
    )
    add_command_arguments(parser, "a program or a script, and its arguments")


def add_command_arguments(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=help)


def run(options: argparse.Namespace) -> int:
    return end_with(supervise_job(*command_of(options, "run"), options, {}))


def command_of(options: argparse.Namespace, our_name: str) -> tuple[str, list[str]]:
    """The job's name and its command line."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if options.module == []:
        raise UserError(f"name a module, as in: segvcatch {our_name} -m pytest")
    if options.module:
        command = [sys.executable, "-m", *options.module, *options.command]  # a `--` divides its arguments in two
    if not (command and command[0]):
        raise UserError(f"name a command, as in: segvcatch {our_name} train.py")
    if not hasattr(os, "fork"):
        raise UserError("crashes are only caught on Linux; run the command without segvcatch")
    name = options.module[0] if options.module else command[0]
    if command[0].endswith(".py") and not _is_on_path(name):
        command = [sys.executable, *command]
    return name, command


def supervise_job(name: str, command: list[str], options: argparse.Namespace, variables: dict[str, str]) -> int:
    """Run the job with these added to its environment. Returns its status, or minus the signal that killed it."""
    from segvcatch._runs import SUPERVISED, new_run
    from segvcatch.recorder.supervised import SupervisedRecorder
    from segvcatch.supervisor.child_process import NOT_EXECUTABLE, NOT_FOUND, supervise
    from segvcatch.supervisor.coverage import VARIABLE, Coverage
    from segvcatch.supervisor.hang_limit import ENDED, HangLimit
    from segvcatch.supervisor.run_verdict import RunVerdict

    end_after = None if options.end_after is None else option("--end-after", options.end_after, _parse_end_after)
    watch = options.watch or bool(end_after)
    if end_after and not 0 < settings().hang_seconds <= end_after:
        variables = {**variables, "SEGVCATCH_HANG_SECONDS": str(end_after)}
    segvcatch.disable()  # the crash is the child's, though we die of its signal too
    _hold_closed_streams()
    run_name, coverage = new_run(SUPERVISED), Coverage()
    recorder = SupervisedRecorder(run_name, settings().dir)
    environment = {**os.environ, **variables, "SEGVCATCH_AUTO": "1", VARIABLE: coverage.address, RUN_VARIABLE: run_name}
    if environment.get("SEGVCATCH_DIR"):
        environment["SEGVCATCH_DIR"] = settings().dir  # one folder, whatever directory each process starts in
    if watch:
        environment["SEGVCATCH_WATCH"] = "1"

    kills = oom_kills()
    is_watched = watch or settings().watch
    verdict = RunVerdict(settings().dir, is_watched, run_name) if is_watched or settings().notify_url else None
    limit = HangLimit(end_after, settings().dir, run_name) if end_after else None
    on_slow_exit, on_start = verdict.print_if_hung if verdict else None, limit.start if limit else None
    status = supervise(command, environment, coverage.check, on_slow_exit, on_start)
    is_ended = bool(limit and limit.finish())
    status = ENDED if is_ended else status
    folders = recorder.wait_until_stored(status)
    if is_ended:
        recorder.wait_until_sent()  # it may have something to say, and the verdict comes last
    elif status == -signal.SIGKILL:
        no_dump = "" if is_watched else ", which cannot be caught and leaves no dump"
        warn(f"{name} was killed by SIGKILL{no_dump}. {_explain_kill(kills)}")
    elif status and kills is not None and (oom_kills() or 0) > kills:
        warn(f"{name} failed, perhaps since a process below it was killed by SIGKILL. {_explain_kill(kills)}")
    uncovered = coverage.last_warning(has_failed=status != 0)
    if status not in (NOT_EXECUTABLE, NOT_FOUND):
        if uncovered and not is_watched:
            warn(uncovered)
        if verdict:
            verdict.print_last(status, uncovered, folders)
    if not is_ended:
        recorder.wait_until_sent()
    return status


def _parse_end_after(value: object) -> float:
    if not 1 <= (seconds := parse_duration(value)) <= MAX_HANG_SECONDS:
        raise ValueError("it must be from 1s to 30d")
    return seconds


def _hold_closed_streams() -> None:
    """Or our sockets would get their numbers. The command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        continue
    os.close(descriptor)


def end_with(status: int) -> int:
    from segvcatch.supervisor.child_process import die_of

    if status < 0:
        die_of(-status)
    return status


def _is_on_path(name: str) -> bool:
    """Whether `name` is a program that was installed under a script's name."""
    folders = [] if os.sep in name or os.path.exists(name) else os.get_exec_path()
    return any(os.access(os.path.join(folder, name), os.X_OK) for folder in folders)


def _explain_kill(before: int | None) -> str:
    after = oom_kills()
    if before is None or after is None:
        return "No cgroup counts out-of-memory kills here; `dmesg` shows whether this was one."
    if after > before:
        return f"The cgroup counted {after - before} out-of-memory kill{'s' * (after - before > 1)} while it ran."
    return "The cgroup counted no out-of-memory kill, so another process or a limit on CPU time ended it."
