"""Turns symbols into the names that their authors wrote: C++, Rust and Cython."""

from __future__ import annotations

import re
from functools import lru_cache

from segvcatch.symbols.cython import qualified_name

# What compilers append to the copies and parts that they make of a function.
_CLONE = r"(?:\.(?:cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized|_omp_fn|\d+)){1,32}$"
_TOKEN = (
    r"\(anonymous namespace\)|\boperator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?)|->"
    r"|\[(?:abi:|clone )[^\]]{0,1000}\]|[<>(){}]"
)
_QUALIFIERS = r" (?:const|volatile|&&?)(?=::|$| )"
_LAMBDAS = r"\{lambda\}(?:::operator\(\))?(?:::\{lambda\}(?:::operator\(\))?)*"


def demangle(symbol: str, library: str = "") -> str:
    """The full name of a function, or `symbol` itself if it is not mangled in a known way.

    `library` is the name of the file that holds it, which tells where a Cython module's name ends.
    """
    name = symbol
    if "." in name and name.startswith("_Z"):
        name = re.sub(_CLONE, "", name)
    elif "." in name and (match := re.fullmatch(rf"(\w+){_CLONE}", name)):
        name = match[1]
    if name.startswith(("_Z", "_R")):
        name = _demangle_cxx_or_rust(name)
    if name.startswith("__pyx_"):
        return qualified_name(name.partition("(")[0], library.partition(".")[0]) or name
    return name


def demangle_type(symbol: str) -> str:
    """The C++ type whose `std::type_info::name()` is `symbol`."""
    # GCC puts a star before the name of a type that is private to one file.
    mangled = "_ZTS" + symbol.removeprefix("*")
    name = _demangle_cxx_or_rust(mangled)
    return symbol if name == mangled else name.removeprefix("typeinfo name for ")


def _demangle_cxx_or_rust(symbol: str) -> str:
    if not symbol.isascii():
        return symbol
    from multi_demangle import DemangleOptions, demangle_symbol  # type: ignore[import-untyped]

    # The library gives up on a name of over 4,096 characters, which may still fit without its parameters.
    for parameters in (True, False):
        name: str = demangle_symbol(symbol, DemangleOptions(return_type=False, parameters=parameters))
        if name != symbol:
            break
    return name or symbol


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """A demangled name without parameters, template arguments and ABI tags: `at::native::sum_kernel::{lambda}`.

    Any other name comes back as it is. Do not pass the names of Python frames, whose `<module>` is no template.
    """
    kept = []
    depth = position = 0
    for token in re.finditer(_TOKEN, name):
        text = token[0]
        if not depth:
            kept.append(name[position : token.start()])
        position = token.end()
        if text in "<(" and not (text == "<" and token.start() == 0):  # Rust's `<Type as Trait>::method`
            depth += 1
        elif text in ">)" and depth:
            depth -= 1
        elif not depth and text[0] != "[":
            kept.append(text)
    if depth or not position:
        return name
    short = re.sub(_QUALIFIERS, "", "".join(kept) + name[position:])
    return re.sub(_LAMBDAS, "{lambda}", re.sub(r"\{lambda#\d+\}", "{lambda}", short)).strip() or name


def tidy(short: str) -> str:
    """Closes the gaps that Rust's `::<T>` and `::<impl T>` leave in a short name. Fingerprints are made with them."""
    return re.sub(r"(?:::){2,}", "::", short).removesuffix("::") or short


def readable(name: str) -> str:
    """Of a C++ symbol that could not be demangled, the scopes and the function that it starts with."""
    if not name.startswith("_Z") or not (start := re.match(r"_Z[ZL]*(N[rVKRO]*)?(St)?(?=\d)", name)):
        return name
    parts, position = ["std"] if start[2] else [], start.end()
    while length := re.match(r"L?(\d{1,3})", name[position:]):
        position += length.end() + int(length[1])
        parts.append(name[position - int(length[1]) : position])
        if not start[1]:  # it has no scope, and its parameters follow
            break
    shown = "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))
    return shown if name[position:].startswith("E") or not start[1] else f"{shown}…"
