"""The Python exceptions of a dump, as chains."""

from __future__ import annotations

import re
from itertools import dropwhile

from segvcatch.format.model import Dump, Frame, PythonException
from segvcatch.phrases import clip

Chain = list[PythonException]
_TRACEBACK = "Traceback (most recent call last):"


def chains(dump: Dump) -> list[Chain]:
    """Each starts with an exception that a thread raised or handled, and goes on with its causes."""
    found: list[Chain] = []
    for exception in dump.event.exceptions:
        if exception.starts_chain or not found:
            found.append([])
        found[-1].append(exception)
    return found


def uncaught_chain(dump: Dump) -> Chain:
    return next(iter(chains(dump)), []) if dump.event.kind == "exception" else []


def failing_chain(dump: Dump) -> Chain:
    """The uncaught exception, or else the one that the main thread or an exiting one is handling, with its causes."""
    if chain := uncaught_chain(dump):
        return chain
    is_exit = dump.event.kind == "exited"
    thread_id = dump.event.thread_id or dump.pid if is_exit else dump.pid
    handled = (chain for chain in chains(dump) if chain[0].thread_id == thread_id and chain[0].relation == "handled")
    return list(dropwhile(lambda one: is_exit and one.type == "SystemExit", next(handled, [])))


def fatal_chain(dump: Dump) -> Chain:
    """The exception that ended the process: nothing caught it, or its handler exited with a failing status."""
    return failing_chain(dump) if dump.event.kind == "exited" and dump.event.status else uncaught_chain(dump)


def exception_line(exception: PythonException, length: int = 200) -> str:
    """Such as "ValueError: no such label"."""
    message = message_line(exception, length)
    return clip(exception.type, 100) + (f": {message}" if message else "")


def message_line(exception: PythonException, length: int = 200) -> str:
    """The first line of text, and the last too if the message is a worker's traceback."""
    lines = [line.strip() for line in exception.message.splitlines() if not re.fullmatch(r"\s*[=-]{4,}\s*|\s*", line)]
    return clip(" ".join([*lines[:1], *lines[1:][-1:]] if _is_relayed(exception) else lines[:1]), length)


def relayed_frames(exception: PythonException) -> list[Frame]:
    """Where a worker raised the exception that its parent raises again, innermost first. Empty for any other."""
    traceback = exception.message.rpartition(_TRACEBACK)[2] if _is_relayed(exception) else ""
    rows = re.findall(r'(?m)^ *File "([^"\n]+)", line (\d{1,9}), in (.+)$', traceback)
    return [Frame("python", function, file, int(line)) for file, line, function in reversed(rows)]


def _is_relayed(exception: PythonException) -> bool:
    """A worker's error is raised again with its whole traceback as the message."""
    lines = [line.strip() for line in exception.message.splitlines() if line.strip()]
    return any(line.endswith(_TRACEBACK) for line in lines[:3])
