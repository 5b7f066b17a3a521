"""Which program a process was running."""

from __future__ import annotations

import re

from segvcatch.format.model import Dump
from segvcatch.known.launchers import POOL_WORKER_ARGUMENT
from segvcatch.phrases import base_name
from segvcatch.stack.calls import all_calls

_OPTIONS_WITH_VALUES = ("-X", "-W", "--check-hash-based-pycs")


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


def is_spawned_worker(dump: Dump) -> bool:
    """Whether a pool started this interpreter, or its fork server, so that the command line names no script."""
    return any(re.search(POOL_WORKER_ARGUMENT, word) for word in dump.process.command_line)


def _outermost_file(dump: Dump) -> str | None:
    """The first file of the user's on the main thread's stack, or else on another's."""
    for thread in sorted(dump.threads, key=lambda thread: thread.thread_id != dump.pid):
        for call in reversed(all_calls(dump, thread)):
            if call.is_users and (name := base_name(call.frame.file)) and not name.startswith("<"):
                return name
    return None
