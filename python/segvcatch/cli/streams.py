"""Makes stdout and stderr safe to print to, whether they are closed, full or in a narrow encoding."""

from __future__ import annotations

import contextlib
import io
import os
import select
import sys
from typing import Any, TextIO

from segvcatch.format.errors import UserError

_ESCAPE = "backslashreplace"


class _Output(io.FileIO):
    """Once a write has failed, all later ones are dropped: Python flushes again at exit, and would fail aloud."""

    has_failed = False

    def write(self, data: Any) -> int:
        if not self.has_failed:
            try:
                while (count := super().write(data)) is None:  # another program made the pipe non-blocking
                    select.select([], [self], [])
                return count
            except OSError as error:
                self.has_failed = True
                self.report(error)
        return len(data)

    def report(self, error: OSError) -> None:
        """A warning that cannot be shown must not stop the command."""


class _StandardOutput(_Output):
    def report(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            raise error
        raise UserError(f"standard output cannot be written: {error.strerror}") from None


def prepare() -> None:
    sys.stdout = _guarded(sys.stdout, sys.__stdout__, _StandardOutput)
    sys.stderr = _guarded(sys.stderr, sys.__stderr__, _Output)


def _guarded(stream: TextIO | None, original: TextIO | None, kind: type[_Output]) -> TextIO:
    if stream is None:  # it was closed, and a descriptor that is open for reading fails in the same way
        return io.TextIOWrapper(io.BufferedWriter(kind(os.open(os.devnull, os.O_RDONLY), "w")), errors=_ESCAPE)
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    # A caller's own stream stays, and so does a terminal, which on Windows is no plain file.
    if stream is not original or stream.isatty():
        stream.reconfigure(errors=_ESCAPE)
        return stream
    with contextlib.suppress(OSError):
        stream.flush()
    buffer = io.BufferedWriter(kind(stream.fileno(), "w", closefd=False))
    by_line = bool(stream.line_buffering or stream.write_through)
    return io.TextIOWrapper(buffer, stream.encoding, _ESCAPE, line_buffering=by_line)
