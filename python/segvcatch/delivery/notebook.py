"""Leaves the report on a Jupyter kernel's death where the next kernel of that notebook finds it."""

from __future__ import annotations

import os

from segvcatch._notebook import NOTE_SUFFIX, connection_file
from segvcatch.format.model import Dump
from segvcatch.report.text import log_report
from segvcatch.store.writing import replace_file


def note_path(dump: Dump) -> str | None:
    """None unless it is of a kernel. One that was forked from a kernel has the same command line."""
    process = dump.process
    is_kernel = not process.fork and any("ipykernel" in word for word in process.command_line)
    connection = connection_file(process.command_line) if is_kernel else None
    return connection and os.path.join(process.working_directory or "", connection + NOTE_SUFFIX)


def leave_note(dump: Dump, path: str) -> None:
    if note := note_path(dump):
        replace_file(note, log_report(dump, path).encode(errors="backslashreplace"))
