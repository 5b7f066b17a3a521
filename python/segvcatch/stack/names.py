"""Cuts a native function's name down to what a reader can take in."""

from __future__ import annotations

import re
from functools import lru_cache

from segvcatch.symbols.demangle import readable, short_name, tidy

# A name keeps its template arguments if they leave it no longer than this.
MAX_TEMPLATED = 48
_LAMBDA = "::{lambda"
_NUMBA_TAGS = re.compile(r"\[abi:v\d+\]\[abi:")


@lru_cache(maxsize=4096)
def display_name(function: str) -> str:
    if python_name := numba_name(function):
        return python_name
    function = function.replace("(anonymous namespace)::", "")
    bare = function.removesuffix(" const")
    bare = bare[: _group_start(bare, len(bare))] if bare.endswith(")") else bare
    if "<" in bare and "(" not in bare and len(bare) <= MAX_TEMPLATED:
        return bare
    name = tidy(short_name(function))
    # A generic loop or thread pool has the lambda that it runs inlined, and only the lambda says what the work was.
    if "{lambda" not in name and (end := function.find(_LAMBDA)) > 0 and (author := _name_before(function, end)):
        return f"{name}<lambda in {author}>"
    return name


def full_name(function: str) -> str:
    """Numba escapes a character as an underscore and its code. Only a pair is safe to undo: `conv_3d` is a name."""
    return re.sub(r"_3c([a-z]+)_3e", r"<\1>", function) if _NUMBA_TAGS.search(function) else function


def numba_name(function: str) -> str | None:
    """The Python function that Numba compiled into `function`, such as `__main__.make.<locals>.tally`."""
    if function.startswith(("__gufunc__._Z", "__ufunc__._Z")):  # the loop of a ufunc, whose name stays mangled
        return readable(function.partition(".")[2]).removesuffix("…").replace("::", ".")
    if not _NUMBA_TAGS.search(function):
        return None
    name = full_name(function).partition("[")[0].replace("::", ".")
    wrapper, _, wrapped = name.partition(".")
    return f"{wrapped} (wrapper)" if wrapper in ("cpython", "cfunc") else name


def work_name(name: str) -> str:
    """Of a display name such as `loop<lambda in add>`, the part that says what the work was."""
    return name.removesuffix(">").partition("<lambda in ")[2] or readable(name)


def _group_start(text: str, end: int) -> int:
    """Where the brackets that close just before `end` open."""
    depth = 0
    for index in reversed(range(end)):
        depth += (text[index] in ")>") - (text[index] in "(<")
        if not depth:
            return index
    return 0


def _name_before(text: str, end: int) -> str:
    """The unqualified name of the function whose signature ends at `end`."""
    end = len(text[:end].removesuffix(" const"))
    while end and text[end - 1] in ")>":
        end = _group_start(text, end)
    start = end
    while start and (text[start - 1].isalnum() or text[start - 1] == "_"):
        start -= 1
    return text[start:end]
