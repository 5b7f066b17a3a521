"""Quotes the source lines of native frames, from files that are as they were when the library was built."""

from __future__ import annotations

import re
from typing import Union

from segvcatch.dump.model import Frame, Inline
from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.files import status_of
from segvcatch.symbols.search import Places
from segvcatch.symbols.source_files import NATIVE_SUFFIXES, Text, copies

Quotable = Union[Frame, Inline]


def quote_native(wanted: list[tuple[Quotable, Call]], built_at: float, *places: Places) -> None:
    """`wanted` are the calls in one library, whose oldest file dates from `built_at`."""
    by_file: dict[tuple[str, str | None], list[tuple[Quotable, Call]]] = {}
    for target, call in wanted:
        if call.file and call.line and not target.source_line:
            by_file.setdefault((call.file, call.md5), []).append((target, call))
    for (path, md5), quotes in by_file.items():
        for found, data in copies(path, NATIVE_SUFFIXES, *places):
            text = Text(data)
            if (
                _has_checksum(data, md5)
                if md5
                else _seems_unchanged(found, path, text, built_at, {call for _, call in quotes})
            ):
                for target, call in quotes:
                    target.source_line = text.line(call.line)
                break


def _has_checksum(data: bytes, md5: str) -> bool:
    import hashlib

    return hashlib.md5(data, usedforsecurity=False).hexdigest() == md5


def _seems_unchanged(found: str, path: str, text: Text, built_at: float, calls: set[Call]) -> bool:
    """GCC records no checksum, which leaves the file's time and the lines on which its functions start.

    A fresh checkout has fresh times, so a copy that the user names is judged by its functions alone.
    """
    status = status_of(found)
    is_older = bool(status and status.st_mtime <= built_at)
    if found == path and not is_older:
        return False
    starts = [_starts_there(text, call) for call in calls if call.first_line and _identifier(call)]
    return all(starts) and (is_older or bool(starts))


def _identifier(call: Call) -> str | None:
    """The part of a function's name that must stand in the source. A compiler makes up the names of some."""
    word = re.match(r"~?([A-Za-z_]\w*)", call.plain_name or "")
    made_up = ("operator", "_FUN", "_GLOBAL_", "__static_init", "__ct", "__dt", "__tcf", "__invoke")
    return word[1] if word and not word[1].startswith(made_up) else None


def _starts_there(text: Text, call: Call) -> bool:
    line = text.line(call.first_line) or ""
    # A macro may put the name together, as PYBIND11_MODULE does. Fortran ignores case.
    return (_identifier(call) or "").lower() in line.lower() or bool(re.match(r"[A-Z][A-Z\d_]+ ?\(", line))
