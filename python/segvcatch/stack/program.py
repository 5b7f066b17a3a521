"""Which program a process was running."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.format.model import Dump
from segvcatch.phrases import base_name
from segvcatch.stack.calls import all_calls

_OPTIONS_WITH_VALUES = ("-X", "-W", "--check-hash-based-pycs")
_WORKER_COMMANDS = (
    "from multiprocessing.spawn import ",
    "from multiprocessing.forkserver import ",
    "joblib.externals.loky.backend.popen_loky_posix",
)
# These run whatever they are given, so two of their processes need have no code in common.
_RUNNERS = r"(\S+ -m )?(pytest|py\.test|unittest|ipykernel_launcher|ipython3?|default_worker\.py)"


def program(dump: Dump) -> str:
    """What the user ran: the script or the module, not the interpreter."""
    if is_spawned_worker(dump):
        return _outermost_file(dump) or "a worker process"
    words = iter(dump.process.command_line)
    name = base_name(next(words, None)) or "python"
    for word in words if name.startswith(("python", "pypy")) else ():
        if word in _OPTIONS_WITH_VALUES:
            next(words, None)
        elif not word.startswith("-"):
            return base_name(word) or word
        elif not word.startswith(("--", "-X", "-W")) and word.endswith(("c", "m")):
            return f"{name} -m {next(words, '')}" if word.endswith("m") else _outermost_file(dump) or f"{name} -c"
    return name


class Program(NamedTuple):
    name: str
    command: tuple[str, ...] = ()  # for `python -c`, whose name does not tell one program from another


def users_program(dump: Dump) -> Program:
    """`program`, or the user's file that a test runner, a notebook or Ray was running."""
    name = program(dump)
    if name.endswith(" -c"):
        return Program(name, tuple(dump.process.command_line[1:]))
    return Program((re.fullmatch(_RUNNERS, name) and _outermost_file(dump)) or name)


def is_spawned_worker(dump: Dump) -> bool:
    """Whether a pool started this interpreter, or its fork server, so that the command line names no script."""
    return is_worker_command(dump.process.command_line)


def is_worker_command(command: Sequence[str]) -> bool:
    return any(start in word for word in command for start in _WORKER_COMMANDS)


def _outermost_file(dump: Dump) -> str | None:
    """The first file of the user's on the main thread's stack, or else on another's."""
    for thread in sorted(dump.threads, key=lambda thread: thread.thread_id != dump.pid):
        for call in reversed(all_calls(dump, thread)):
            if call.is_users and (name := base_name(call.frame.file)) and not name.startswith("<"):
                return name
    return None
