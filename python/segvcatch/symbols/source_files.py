"""Finds source files, and reads only what is source code."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import chain

from segvcatch.privacy.secret_names import CUT_MARK
from segvcatch.symbols.files import is_local, read_regular
from segvcatch.symbols.search import Places

MAX_SOURCE_BYTES = 64 << 20
MAX_LINE_CHARACTERS = 500
PYTHON_SUFFIXES = frozenset(("py", "pyw", "pyx", "pxd", "pxi"))
NATIVE_SUFFIXES = PYTHON_SUFFIXES | {
    *("c", "h", "cc", "cp", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "inc", "inl", "ipp", "tcc", "tpp"),
    *("cu", "cuh", "hip", "s", "asm", "rs", "go", "zig", "d", "f", "for", "f77", "f90", "f95", "f03", "f08"),
}


def copies(path: str, suffixes: frozenset[str], *others: Places) -> Iterator[tuple[str, bytes]]:
    """The path and contents of the source file at `path`, and then of each that has its name in `others`."""
    if _suffix(path) and _suffix(path) not in suffixes:
        return
    own = [(path, read_regular(path, MAX_SOURCE_BYTES))] if is_local(path) else []
    for found, data in chain(own, *(places.copies_of(path, MAX_SOURCE_BYTES) for places in others)):
        if data and _is_source(found, data, suffixes):
            yield found, data


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _is_source(path: str, data: bytes, suffixes: frozenset[str]) -> bool:
    """By the name of the file that `path` leads to, since a link may have any name. A command has no suffix."""
    suffix = _suffix(os.path.realpath(path))
    return b"\0" not in data and (suffix in suffixes or (not suffix and bool(re.match(rb"#![^\n]*python", data))))


class Text:
    """The lines of a source file."""

    def __init__(self, data: bytes) -> None:
        self._lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()  # as compilers count them: not at a form feed
        declared = re.search(rb"^[ \t]*#.*?coding[:=][ \t]*([-\w.]+)", b"\n".join(self._lines[:2])[:1000], re.M)
        self._encoding = declared[1].decode() if declared else "utf-8"

    def ends_function(self, number: int) -> bool:
        """Whether the line is a brace in the first column."""
        return self._lines[number - 1 : number] == [b"}"]

    def line(self, number: int | None) -> str | None:
        if not number or not 0 < number <= len(self._lines):
            return None
        data = self._lines[number - 1].strip()[: 4 * MAX_LINE_CHARACTERS]
        try:
            text = data.decode(self._encoding, "replace")
        except (LookupError, ValueError):
            text = data.decode(errors="replace")
        if len(text) > MAX_LINE_CHARACTERS:
            return text[: MAX_LINE_CHARACTERS - len(CUT_MARK)] + CUT_MARK
        return text or None
