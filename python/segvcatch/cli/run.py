"""Run a command with every Python process below it armed: ranks, workers and subprocesses.

It sets SEGVCATCH_AUTO=1, which arms each Python that has segvcatch installed and leaves the others alone. Signals,
standard streams and the exit status pass through. A script runs under the Python that runs segvcatch.

examples:
  segvcatch run train.py --epochs 3
  segvcatch run torchrun --nproc-per-node 8 train.py
  segvcatch run python -m pytest
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys

import segvcatch
from segvcatch.cli.environment import settings
from segvcatch.dump.errors import UserError
from segvcatch.dump.text import printable
from segvcatch.integrations.cgroup import oom_kills

STARTUP_FILE = "segvcatch_auto.pth"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program or a script, and its arguments"
    )


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not (command and command[0]):
        raise UserError("name a command, as in: segvcatch run train.py")
    if not hasattr(os, "fork"):
        raise UserError("crashes are caught on Linux alone, so run the command by itself")
    from segvcatch.integrations.supervising import die_of, supervise

    name = command[0]
    if name.endswith(".py") and not _is_on_path(name):
        command = [sys.executable, *command]
    if not any(os.path.exists(os.path.join(folder, STARTUP_FILE)) for folder in sys.path):
        _say(f"{STARTUP_FILE} is not in site-packages, so this Python will not arm itself; install segvcatch with pip")
    environment = {**os.environ, "SEGVCATCH_AUTO": "1"}
    if environment.get("SEGVCATCH_DIR"):
        environment["SEGVCATCH_DIR"] = settings().dir  # one folder, whatever directory each process starts in

    segvcatch.disable()  # the crash is the child's, though we die of its signal too
    kills = oom_kills()
    status = supervise(command, environment)
    if status == -signal.SIGKILL:
        _say(f"{name} was killed by SIGKILL, which cannot be caught and leaves no dump. {_memory_verdict(kills)}")
    elif status and kills is not None and (oom_kills() or 0) > kills:
        _say(f"{name} failed, perhaps since a process below it was killed by SIGKILL. {_memory_verdict(kills)}")
    if status < 0:
        die_of(-status)
    return status


def _is_on_path(name: str) -> bool:
    """Whether `name` is a program that was installed under a script's name."""
    folders = [] if os.sep in name or os.path.exists(name) else os.get_exec_path()
    return any(os.access(os.path.join(folder, name), os.X_OK) for folder in folders)


def _memory_verdict(before: int | None) -> str:
    after = oom_kills()
    if before is None or after is None:
        return "No cgroup counts out-of-memory kills here; `dmesg` shows whether this was one."
    if after > before:
        return f"The cgroup counted {after - before} out-of-memory kill{'s' * (after - before > 1)} while it ran."
    return "The cgroup counted no out-of-memory kill, so another process or a limit on CPU time ended it."


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # the exit status matters more
        print(f"segvcatch: {printable(message)}", file=sys.stderr, flush=True)
