"""What ends the reading of one file: its damage, or the clock."""

from __future__ import annotations

import struct
import time
import zlib


class BrokenFile(Exception):
    """A library or debug file breaks its format."""


class OutOfTime(Exception):
    """The deadline has passed."""


# The readers trust offsets and counts, which keeps their loops fast, and let Python find where the file lies.
DAMAGE = (
    *(BrokenFile, struct.error, zlib.error, OSError, EOFError),
    *(LookupError, ValueError, TypeError, ArithmeticError, MemoryError, RecursionError),
)


def check_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTime
