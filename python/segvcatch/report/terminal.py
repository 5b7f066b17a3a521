"""Writes to a terminal or a log: warnings, and colour where the stream takes it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import IO, Any, Literal

from segvcatch.format.printable import printable

Style = Literal["plain", "strong", "faint", "alarm", "warning", "place", "native"]
Line = list[tuple[str, Style]]
_SGR: dict[Style, str] = {
    "strong": "1",
    "faint": "2",
    "alarm": "1;31",
    "warning": "33",
    "place": "35",
    "native": "36",
}


def warn(message: str) -> None:
    with contextlib.suppress(OSError):  # the work and the exit status matter more
        print(f"segvcatch: {printable(message)}", file=sys.stderr, flush=True)


def is_terminal(stream: IO[Any] | None) -> bool:
    """Whether `stream` is a terminal that understands escape sequences."""
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (ValueError, OSError):  # closed
        return False


def wants_color(stream: IO[Any] | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def _paint(text: str, style: Style) -> str:
    return f"\x1b[{_SGR[style]}m{text}\x1b[0m" if text and style in _SGR else text


def join(lines: Sequence[Line], color: bool = False) -> str:
    """The one way from lines to a report, so that no text of a dump reaches a terminal as it is."""
    return "\n".join(
        "".join(_paint(printable(text), style) if color else printable(text) for text, style in line) for line in lines
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Line]:
    """Columns that line up. The last is not padded."""
    texts = [[printable(cell) for cell in row] for row in [[one.upper() for one in headings], *rows]]
    widths = [max(map(len, column)) + 2 for column in zip(*texts)]
    lines = ("".join(map(str.ljust, row, widths)).rstrip() for row in texts)
    return [[(line, "plain" if index else "faint")] for index, line in enumerate(lines)]
