"""Run a command with a guard page after each block of memory, and stop at the access that would corrupt it.

It takes a command as `segvcatch run` does, and covers every Python below it. At a buffer overflow, a use after free or
a double free, the report gives the stacks of the access, the allocation and the release. Nothing has to be rebuilt.

examples:
  segvcatch hunt train.py --epochs 3
  segvcatch hunt --no-objects torchrun --nproc-per-node 8 train.py
  segvcatch hunt --only faiss,scipy -m pytest
  segvcatch hunt --sample 1000 serve.py
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import tempfile

from segvcatch import _hunting
from segvcatch._settings import parse_size
from segvcatch.cli import run as run_command
from segvcatch.cli.environment import option
from segvcatch.doctor.child import require_extension
from segvcatch.format.errors import UserError
from segvcatch.report.terminal import warn
from segvcatch.supervisor.hunt_environment import LEAST_BUDGET, Hunt, default_budget

MOST_BUDGET = 1 << 40
MOST_SAMPLE = 1_000_000_000
MOST_SLACK = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--budget", metavar="SIZE", help="the most extra memory for each process (1GiB, or an eighth of what there is)")
    add("--only", action="append", metavar="PACKAGES", help="guard only blocks allocated within calls of these")
    add("--min-size", metavar="SIZE", help="guard no smaller blocks")
    add("--max-size", metavar="SIZE", help="guard no larger blocks")
    add("--sample", type=int, default=1, metavar="N", help="guard one block in N; 1000 suits production")
    add("--no-objects", action="store_true", help="leave Python's own objects out, which is much faster")
    add("--imports", action="store_true", help="also guard what installed packages allocate as they are imported")
    add("--underflow", action="store_true", help="put the guard page before each block, and not after it")
    add("--slack", metavar="SIZE", help="allow reads of this many bytes past each block's end")
    add("--mprotect", action="store_true", help="do not use guard regions, as on Linux before 6.13")
    run_command.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    name, command = run_command.command_of(options, "hunt")
    require_extension()
    plan = _make_plan(options)
    from segvcatch.supervisor.child_process import NOT_EXECUTABLE, NOT_FOUND

    plan.folder = tempfile.mkdtemp(prefix="segvcatch-hunt-")
    try:
        hunt = Hunt(plan)
        status = run_command.supervise_job(name, command, options, hunt.variables(os.environ))
        if status not in (NOT_EXECUTABLE, NOT_FOUND):
            for line in hunt.summary(has_failed=status != 0):
                warn(line)
    finally:
        shutil.rmtree(plan.folder, ignore_errors=True)
    return run_command.end_with(status)


def _make_plan(options: argparse.Namespace) -> _hunting.Plan:
    plan = _hunting.Plan()
    plan.budget = _size("--budget", options.budget, default_budget(), LEAST_BUDGET, MOST_BUDGET)
    plan.min_size = _size("--min-size", options.min_size, plan.min_size, 0, plan.max_size)
    plan.max_size = _size("--max-size", options.max_size, plan.max_size, plan.min_size, plan.max_size)
    plan.slack = _size("--slack", options.slack, plan.slack, 0, MOST_SLACK)
    if not 1 <= options.sample <= MOST_SAMPLE:
        raise UserError(f"--sample {options.sample} is not valid: it must be from 1 to {MOST_SAMPLE}")
    plan.sample = options.sample
    plan.only = ",".join(options.only or [])
    if options.only and not re.fullmatch(r"[\w+-]{1,100}(,[\w+-]{1,100}){0,31}", plan.only, re.ASCII):
        raise UserError(f"--only {plan.only!r} is not valid: it takes top-level import names, as in scipy,faiss")
    plan.objects, plan.imports = int(not options.no_objects), int(options.imports)
    plan.underflow, plan.mprotect = int(options.underflow), int(options.mprotect)
    return plan


def _size(flag: str, text: str | None, default: int, least: int, most: int) -> int:
    size = default if text is None else option(flag, text, parse_size)
    if not least <= size <= most:
        bound = f"at least {least}" if size < least else f"at most {most}"
        raise UserError(f"{flag} {text!r} is not valid: it must be {bound} bytes")
    return size
