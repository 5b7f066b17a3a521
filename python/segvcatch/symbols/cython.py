"""Reads the C names that Cython gives to functions.

`__pyx_pw_6pandas_7parsers_10TextReader_13read` is a prefix, then each scope as its length and its name, then the
function. A `def` function's name follows a counter: odd for its wrapper (`pw`), even for its body (`pf`), and left
out when it is 0. A `cdef` function (`f`) has none.
"""

from __future__ import annotations

import re

_FUNCTION = r"(?:__pyx_fuse_[\d_]+?)?__pyx_(pw|pf|f|gb|getprop|setprop|(?:tp|sq|mp|nb)_[a-z_]+?)_(\d\w*)"
_MAX_CHARACTERS = 2000  # reading a longer one, which only a forged dump has, would take quadratic time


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
