"""Files, lines, inlined calls and arguments from DWARF 2 to 5.

A crash needs a few dozen addresses, so this reads only the compilation units that hold them, and within those
only the functions that do. Converting a whole debug file first takes many times longer than that.
"""

from __future__ import annotations

from typing import NamedTuple


class Call(NamedTuple):
    """A function, and the place that it has reached."""

    function: str | None  # the reader gives it mangled, where the compiler recorded that
    file: str | None
    line: int | None
    md5: str | None  # of the file
    plain_name: str | None  # as it stands in the source
    first_line: int | None  # where that name stands, if it is in the same file
