"""What ends a reading: a file's damage, the clock, or a value that is not there."""

from __future__ import annotations

import struct
import time
import zlib


class BrokenFile(Exception):
    """A library or debug file breaks its format."""


class OutOfTime(Exception):
    """The deadline has passed."""


class Unknown(Exception):
    """A value cannot be known: the compiler did not keep it, or the dump did not."""


# The readers trust offsets and counts, which keeps their loops fast, and let a wrong one raise an error.
DAMAGE = (
    *(BrokenFile, struct.error, zlib.error, OSError, EOFError),
    *(LookupError, ValueError, TypeError, ArithmeticError, MemoryError, RecursionError),
)


def check_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTime
