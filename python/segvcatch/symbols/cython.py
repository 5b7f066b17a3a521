"""Reads the C names that Cython gives to functions, and finds the `.pyx` line behind a line of its C.

`__pyx_pw_6pandas_7parsers_10TextReader_13read` is a prefix, then each scope as its length and its name, then the
function. A `def` function's name follows a counter: odd for its wrapper (`pw`), even for its body (`pf`), and left
out when it is 0. A `cdef` function (`f`) has none.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from segvcatch.symbols.source_files import Text

_FUNCTION = r"(?:__pyx_fuse_[\d_]+?)?__pyx_(pw|pf|f|gb|getprop|setprop|(?:tp|sq|mp|nb)_[a-z_]+?)_(\d\w*)"
_MAX_CHARACTERS = 2000  # reading a longer one, which only a forged dump has, would take quadratic time
# Before each statement's code, a comment gives its place and quotes the lines around it, with an arrow at its own.
_PLACE = r'/\* "(.+)":(\d{1,9})$'
_ARROW = "# <<<<<<<<<<<<<<"
_MAX_QUOTED_LINES = 6
_MAX_STATEMENT_LINES = 2000


class PyxLine(NamedTuple):
    file: str
    line: int
    text: str | None


def pyx_line(c_file: Text, number: int) -> PyxLine | None:
    """The statement that a line of generated C belongs to. None if it is outside every function of the `.pyx`."""
    for above in range(number, max(number - _MAX_STATEMENT_LINES, 0), -1):
        if above < number and c_file.ends_function(above):
            return None
        if place := re.match(_PLACE, c_file.line(above) or ""):
            quoted = (c_file.line(above + step) or "" for step in range(1, _MAX_QUOTED_LINES))
            text = next((line[1 : -len(_ARROW)].strip() for line in quoted if line.endswith(_ARROW)), None)
            return PyxLine(place[1], int(place[2]), text)
    return None


def qualified_name(symbol: str, module: str = "") -> str | None:
    """`package.module.Class.method`, or None if Cython did not make `symbol` from a name in the source."""
    match = re.fullmatch(_FUNCTION, symbol, re.ASCII) if len(symbol) <= _MAX_CHARACTERS else None
    if not match:
        return None
    kind, rest = match.groups()
    scopes: list[str] = []
    while length := re.match(r"[1-9]\d{0,3}", rest):
        end = length.end() + int(length[0])
        scope, after = rest[length.end() : end], rest[end + 1 :]
        if rest[end : end + 1] != "_" or not after or not _is_scope(kind, scopes, scope, after, module):
            break
        scopes.append(scope)
        rest = after
    if not scopes:
        return None
    name = rest.lstrip("0123456789")
    slot = {"getprop": ["__get__"], "setprop": ["__set__"]}.get(kind, [kind] if "_" in kind else [])
    return ".".join([*scopes, name, *slot])


def _is_scope(kind: str, outer: list[str], scope: str, after: str, module: str) -> bool:
    """Tells a length from a counter, since `4load_data` is either `load.data` or the function `load_data`."""
    if kind not in ("pw", "pf", "gb") or not outer or after[0].isdigit():
        return True
    if kind == "pw":
        return False
    return len(scope) % 2 == 1 or scope == module or scope.lstrip("_")[:1].isupper() or after.startswith("__")
