"""Gives the crashes of one bug one name. docs/triage.md has the recipe.

Sentry groups by the fingerprint, so a change to the recipe splits every open issue in two.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile

from segvcatch.dump.model import Dump, Frame
from segvcatch.stacks.owners import library_stem, role
from segvcatch.symbols.demangle import short_name

# Enough to get past a library's small helpers, and few enough to end before the routes to the bug part.
_NATIVE_NAMES = 5
_INTERPRETER_NAMES = 3
# An overflow's cycle fills the kept frames, while ordinary code seldom has one function so often on its stack.
_CYCLE_REPEATS = 8
_OVERFLOW_DEPTH = 64
_OVERFLOW_REACH = 1 << 16  # how far from the stack pointer the access that overflows may lie

_STANDARD_LIBRARY = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_LANGUAGE_HELPERS = ("std::", "__gnu_cxx::", "core::", "alloc::", "_mm", "__cxa_", "__clang_call_terminate")
# Libraries build one kernel for each kind of CPU, and hosts differ in which they run.
_BUILD_DETAIL = re.compile(
    r"\(anonymous namespace\)::|@.*|::h[0-9a-f]{16}$"
    r"|(::|_)(DEFAULT|AVX\w*|SSE\w*|FMA3|X86_V\d|NEON\w*|ASIMD\w*|SVE\w*"
    r"|HASWELL|SKYLAKEX|COOPERLAKE|SAPPHIRERAPIDS|SANDYBRIDGE|ZEN|NEOVERSE\w*|ARMV8\w*)(?=::|$)"
)


def fingerprint(dump: Dump) -> str:
    """16 hex digits that the symbolized dumps of one bug share."""
    parts = _kind(dump)
    frames = _frames(dump)
    if cycle := _cycle(dump, frames):
        parts = [dump.crash_info.signal, "overflow", *cycle]
        if all(frame.is_native or _python_key(frame) not in cycle for frame in frames):
            parts += map(_python_key, _python_callers(frames))
    else:
        parts += [*_native_part(dump, frames), *map(_python_key, _python_callers(frames))]
    return _digest(parts)


def trace(dump: Dump) -> str:
    """A digest of the raw facts behind the fingerprint, which is the same before and after symbolizing.

    Dumps with one trace have one fingerprint, so it is enough to symbolize one of them.
    """
    frames = _frames(dump)
    callers = _python_callers(frames)
    overflowed = _overflowed(dump, frames)
    steps = []
    for frame in frames:
        module = dump.module_at(frame.instruction)
        if module:
            steps.append(f"{module.code_id or module.content_id or module.path}+{frame.module_offset}")
        else:
            steps.append(f"generated {frame.symbol}" if frame.is_native else _python_key(frame))
        if callers and frame is callers[-1] and not overflowed:
            break
    return _digest([*_kind(dump), str(overflowed), *dict.fromkeys(steps)])


def is_symbolized(dump: Dump) -> bool:
    """Whether names were looked for in the files of the crashing thread's libraries, and some were found."""
    return any(frame.function and not frame.symbol_source for frame in _all_frames(dump) if frame.is_native)


def was_sent(dump: Dump) -> bool:
    """Whether another process sent the signal."""
    sender = dump.crash_info.sender
    return sender is not None and sender.pid != dump.pid


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def _all_frames(dump: Dump) -> list[Frame]:
    thread = dump.crashed
    return thread.frames if thread else []


def _frames(dump: Dump) -> list[Frame]:
    """Scanning finds whatever earlier calls left on the stack, and a sent signal finds the thread anywhere."""
    return [] if was_sent(dump) else [frame for frame in _all_frames(dump) if frame.trust != "scan"]


def _kind(dump: Dump) -> list[str]:
    crash = dump.crash_info
    if was_sent(dump):
        return [crash.signal, "sent"]
    failed = re.search(r"Assertion [`'](.{1,500})' failed", (crash.assertion or "")[:4096])
    thrown = crash.exception.symbol if crash.exception else None
    return [crash.signal, crash.access or "", failed[1] if failed else "", thrown or ""]


def _overflowed(dump: Dump, frames: list[Frame]) -> bool:
    address = dump.crash_info.address
    if len(frames) < _OVERFLOW_DEPTH or address is None:
        return False
    pointer = next((frame.stack_pointer for frame in frames if frame.is_native), None)
    return pointer is not None and abs(address - pointer) < _OVERFLOW_REACH


def _cycle(dump: Dump, frames: list[Frame]) -> list[str]:
    """The functions that recursed, if the stack overflowed. Which of them met the stack's end is chance."""
    if not (_overflowed(dump, frames) or any(finding.id == "stack-overflow" for finding in dump.findings[:1])):
        return []
    own: Counter[str] = Counter()
    interpreter: Counter[str] = Counter()
    for frame in frames:
        if not frame.is_native:
            own[_python_key(frame)] += 1
        elif (part := _part(dump, frame)) != "carrier":
            (own if part == "own" else interpreter).update(_names(dump, frame, inlines=part == "own"))
        if frame.omitted_after:
            break
    cycles = (sorted(key for key, count in counts.items() if count >= _CYCLE_REPEATS) for counts in (own, interpreter))
    return next(filter(None, cycles), [])


def _part(dump: Dump, frame: Frame) -> str:
    """A "carrier" is seldom a crash's cause, and its names depend on the host's CPU and debug files."""
    whose = role(dump, dump.module_at(frame.instruction))
    if whose == "library" or (whose == "unknown" and frame.function):
        return "own"
    return "interpreter" if whose == "interpreter" else "carrier"


def _native_part(dump: Dump, frames: list[Frame]) -> list[str]:
    """The innermost functions of the libraries that Python called and the outermost, or else the interpreter's."""
    parts = [(frame, _part(dump, frame)) for frame in takewhile(lambda frame: frame.is_native, frames)]
    if own := [frame for frame, part in parts if part == "own"]:
        # Many operations share a library's inner loops, and the function that Python called tells them apart.
        entry = _names(dump, own[-1], inlines=False)
        return [*_first_distinct(_native_keys(dump, own, inlines=True), _NATIVE_NAMES), *entry]
    if parts and parts[0][1] == "interpreter":
        interpreter = [frame for frame, part in parts if part == "interpreter"]
        return _first_distinct(_native_keys(dump, interpreter, inlines=False), _INTERPRETER_NAMES)
    return []  # below ctypes or abort(), the interpreter's frames only show how it makes calls


def _native_keys(dump: Dump, frames: list[Frame], inlines: bool) -> Iterator[str]:
    top = frames[0]
    if not top.function:
        # A rebuild moves a nameless function, but seldom moves the call to it within its caller.
        caller = frames[1] if len(frames) > 1 else top
        if caller.function and caller.function_offset is not None and caller.module == top.module:
            yield f"called at {caller.function_offset}"
        else:
            yield f"{_library(dump, top)}+{top.module_offset}"
    for frame in frames:
        yield from _names(dump, frame, inlines)


def _names(dump: Dump, frame: Frame, inlines: bool) -> Iterator[str]:
    """With its inlined calls, a frame reads the same however much the compiler inlined."""
    names = [inline.function for inline in frame.inlines] if inlines else []
    for name in filter(None, [*names, frame.function]):
        if not (bare := _bare(name)).startswith(_LANGUAGE_HELPERS):
            yield bare
    if not frame.function:
        yield _library(dump, frame)


def _first_distinct(keys: Iterable[str], count: int) -> list[str]:
    return list(dict.fromkeys(keys))[:count]


def _python_callers(frames: list[Frame]) -> list[Frame]:
    """The innermost Python frame and, if that is the standard library's, the first that is not."""
    python = [frame for frame in frames if not frame.is_native]
    outside = next((frame for frame in python if not _STANDARD_LIBRARY.search(frame.file or "")), None)
    return python[:1] if outside is None or outside is python[0] else [python[0], outside]


def _python_key(frame: Frame) -> str:
    return f"py {frame.function}"


def _library(dump: Dump, frame: Frame) -> str:
    module = dump.module_at(frame.instruction)
    return library_stem(module) if module else ""


@lru_cache(maxsize=4096)
def _bare(function: str) -> str:
    return _BUILD_DETAIL.sub("", short_name(function))
