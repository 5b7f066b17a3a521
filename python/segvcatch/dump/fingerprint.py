"""Gives the crashes of one bug one name. docs/triage.md has the recipe.

Sentry groups by the fingerprint, so a change to the recipe splits every open issue in two. That is why it shortens
names by its own rules, and not by those of the reports.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from segvcatch.dump.model import Dump, Frame

# Enough to get past a library's small helpers, and few enough to end before the routes to the bug part.
_NATIVE_NAMES = 5
_INTERPRETER_NAMES = 3
# An overflow's cycle fills the kept frames, while ordinary code seldom has one function so often on its stack.
_CYCLE_REPEATS = 8
_OVERFLOW_DEPTH = 64
_OVERFLOW_REACH = 1 << 16  # how far from the stack pointer the access that overflows may lie

# These carry a crash and are seldom its cause, and their names depend on the host's CPU and debug files.
_RUNTIME = re.compile(
    r"(ld|ld-linux.*|ld-2|libc|libc-2|libm|libm-2|libdl|libdl-2|libpthread|libpthread-2|libgcc_s|libstdc\+\+"
    r"|libc\+\+(abi)?|libffi|linux-vdso|\[vdso\]|_ctypes|_cffi_backend)"
)
_INTERPRETER = re.compile(r"(lib)?python\d*")
_STANDARD_LIBRARY = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_LANGUAGE_HELPERS = ("std::", "__gnu_cxx::", "core::", "alloc::", "_mm", "__cxa_", "__clang_call_terminate")
_BRACKET = re.compile(r"(operator(?:\(\)|\[\]|[<>=-]+)|[<>()\[\]{}])")
_BUILD_DETAIL = re.compile(
    r"\.(cold|part|isra|constprop|lto_priv|llvm|localalias)\b.*|@.*|::h[0-9a-f]{16}$"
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
        parts += [*_native_part(frames), *map(_python_key, _python_callers(frames))]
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
        module = dump.module_at(frame.offset) if frame.is_native else None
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
        stem = _stem(frame.module or "")
        if not frame.is_native:
            own[_python_key(frame)] += 1
        elif not _RUNTIME.fullmatch(stem):
            counts = interpreter if _INTERPRETER.fullmatch(stem) else own
            counts[_bare(frame.function) if frame.function else stem] += 1
    cycles = (sorted(key for key, count in counts.items() if count >= _CYCLE_REPEATS) for counts in (own, interpreter))
    return next(filter(None, cycles), [])


def _native_part(frames: list[Frame]) -> list[str]:
    """The innermost functions of the libraries that Python called, or else those of the interpreter."""
    own, interpreter = [], []
    for frame in frames:
        if not frame.is_native:
            break
        stem = _stem(frame.module or "")
        if _INTERPRETER.fullmatch(stem):
            interpreter.append(frame)
        elif (stem or frame.function) and not _RUNTIME.fullmatch(stem):
            own.append(frame)
    if own:
        return _first_distinct(_native_keys(own, inlines=True), _NATIVE_NAMES)
    # With a call through ctypes or an abort, the interpreter's frames only show how it makes calls.
    faulted = bool(interpreter) and interpreter[0] is frames[0]
    return _first_distinct(_native_keys(interpreter, inlines=False), _INTERPRETER_NAMES) if faulted else []


def _native_keys(frames: list[Frame], inlines: bool) -> Iterator[str]:
    top = frames[0]
    if not top.function:
        # A rebuild moves a nameless function, but seldom moves the call to it within its caller.
        caller = frames[1] if len(frames) > 1 else top
        if caller.function and caller.function_offset is not None and caller.module == top.module:
            yield f"called at {caller.function_offset}"
        else:
            yield f"{_stem(top.module or '')}+{top.module_offset}"
    for frame in frames:
        names = [inline.function for inline in frame.inlines] if inlines else []
        for name in filter(None, [*names, frame.function]):
            if not (bare := _bare(name)).startswith(_LANGUAGE_HELPERS):
                yield bare
        if not frame.function:
            yield _stem(frame.module or "")


def _first_distinct(keys: Iterable[str], count: int) -> list[str]:
    return list(dict.fromkeys(keys))[:count]


def _python_callers(frames: list[Frame]) -> list[Frame]:
    """The innermost Python frame and, if that is the standard library's, the first that is not."""
    python = [frame for frame in frames if not frame.is_native]
    outside = next((frame for frame in python if not _STANDARD_LIBRARY.search(frame.file or "")), None)
    return python[:1] if outside is None or outside is python[0] else [python[0], outside]


def _python_key(frame: Frame) -> str:
    return f"py {frame.function}"


@lru_cache(maxsize=4096)
def _stem(filename: str) -> str:
    """A library's name without its version, ABI tag, or the hash that a wheel's tools add."""
    return re.sub(r"(-[0-9a-f]{8})+$", "", filename.partition(".")[0])


@lru_cache(maxsize=4096)
def _bare(function: str) -> str:
    """A qualified name without its types, and without what the compiler or the CPU's features add."""
    kept, depth = [], 0
    for piece in _BRACKET.split(function.replace("(anonymous namespace)::", "")):
        if piece in ("<", "(", "[", "{"):
            depth += 1
        elif piece in (">", ")", "]", "}"):
            depth = max(depth - 1, 0)
        elif not depth:
            kept.append(piece)
    words = re.sub(r" (const|volatile|&+)(?!\w)", "", "".join(kept)).replace("operator ", "operator_").split()
    # The last word is the name, after any return type. In Rust, `<Type as Trait>::method` leaves only the method.
    return _BUILD_DETAIL.sub("", words[-1]) if words else function
