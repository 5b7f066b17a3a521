"""Gives the crashes of one bug one name. docs/triage.md has the recipe.

Sentry groups by the fingerprint, so a change to the recipe splits every open issue in two.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

from segvcatch.format.model import Block, Dump, Frame, Thread
from segvcatch.jobs.event_fingerprint import event_parts
from segvcatch.stack.block_sites import (
    Site,
    access_site,
    allocation_site,
    hunted_block,
    is_array_library,
    is_glue,
    is_used_as_object,
    release_site,
)
from segvcatch.stack.callers import caller_by_frames, pool_of, pool_span, pool_users
from segvcatch.stack.calls import Call, is_language_helper
from segvcatch.stack.glibc_messages import failed_condition
from segvcatch.stack.job_errors import job_error, reason
from segvcatch.stack.overflow import find_overflow
from segvcatch.stack.owners import library_stem, role
from segvcatch.stack.signals import signal_origin
from segvcatch.symbols.demangle import short_name

# Enough to get past a library's small helpers, and few enough to end before the routes to the bug part.
_NATIVE_NAMES = 5
_INTERPRETER_NAMES = 3
# An overflow's cycle fills the kept frames, while ordinary code seldom has one function so often on its stack.
_CYCLE_REPEATS = 8
_FULL_STACK = ("stack-overflow", "stack-cannot-grow")

_RELEASES = r"(?i)free|drop|destroy|delete|release|close|dispose|clear|~"
_STANDARD_LIBRARY = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_LANGUAGE_HELPERS = ("std::", "__gnu_cxx::", "core::", "alloc::", "_mm", "__cxa_", "__clang_call_terminate")
# torch leaves this function by a tail call for the share that starts at 0, which is the calling thread's.
_ONLY_ON_WORKERS = ("at::internal::serial_for_each(",)
# Libraries build one kernel for each kind of CPU, and hosts differ in which they run.
_BUILD_DETAIL = re.compile(
    r"\(anonymous namespace\)::|@.*|::h[0-9a-f]{16}$"
    r"|(::|_)(DEFAULT|AVX\w*|SSE\w*|FMA3|X86_V\d|NEON\w*|ASIMD\w*|SVE\w*"
    r"|HASWELL|SKYLAKEX|COOPERLAKE|SAPPHIRERAPIDS|SANDYBRIDGE|ZEN|NEOVERSE\w*|ARMV8\w*)(?=::|$)"
)


def fingerprint(dump: Dump) -> str:
    """16 hex digits that the symbolized dumps of one bug share."""
    if not dump.is_crash:
        return _digest(event_parts(dump))
    if block := hunted_block(dump):
        return _digest(_block_parts(dump, block))
    parts = _kind(dump)
    frames = _as_on_the_calling_thread(dump, _frames(dump))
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
    if not dump.is_crash:
        return fingerprint(dump)
    overflowed = bool(find_overflow(dump))
    stacks = [_frames(dump), *map(_trusted, pool_users(dump))]
    kind = _kind(dump)
    if block := hunted_block(dump):
        stacks += [stack.frames for stack in (block.allocated, block.freed) if stack]
        kind += [block.error, str(is_used_as_object(dump, block))]
    whole = overflowed or bool(block)
    steps = [step for frames in stacks for step in dict.fromkeys(_raw_steps(dump, frames, whole))]
    return _digest([*kind, str(overflowed), *steps])


def _block_parts(dump: Dump, block: Block) -> list[str]:
    """A bad access goes by the function that made it. A freed block may be used anywhere, so it goes by its release."""
    if block.error == "damage":
        return ["damage", *(_origin(dump, block) or _users_function(allocation_site(dump, block.allocated)))]
    overflow = next((finding for finding in dump.findings if finding.id == "buffer-overflow"), None)
    if block.error == "overflow" or overflow:
        site = access_site(dump)
        is_stray = overflow and overflow.confidence != "certain"
        origin = [] if is_stray else _origin(dump, block)
        return ["overflow", *(_call_key(dump, site, site.call) or _users_function(site)), *origin]
    if is_used_as_object(dump, block):
        site = release_site(dump, block.freed)
        return ["freed object", *(_call_key(dump, site, site.call) or _users_function(site))]
    releases = [block.freed, *([dump.crashed] if block.error == "double-free" else [])]
    keys = sorted(" ".join(_release_key(dump, release_site(dump, stack))) for stack in releases)
    return [block.error, *keys, *_origin(dump, block)]


def _origin(dump: Dump, block: Block) -> list[str]:
    """One bad loop overruns an array however that was made."""
    site = allocation_site(dump, block.allocated)
    return [] if site.call and is_array_library(site.call) else _call_key(dump, site, site.call)


def _release_key(dump: Dump, site: Site) -> list[str]:
    """A function such as `close` or `destroy` frees because it was told to, so its caller is the one that decided."""
    if site.destructor or site.is_collection:
        return _call_key(dump, site, site.destructor or site.call)
    keys: list[str] = []
    for call in site.natives[site.natives.index(site.call) :] if site.call else ():
        if call is site.call or (call.role == "library" and not (is_language_helper(call) or is_glue(call))):
            keys += _call_key(dump, site, call)
            if not (re.search(_RELEASES, call.name.rpartition("::")[2]) or is_array_library(call)):
                return keys
    return [*keys, *_users_function(site)]


def _call_key(dump: Dump, site: Site, call: Call | None) -> list[str]:
    if call is None:
        return []
    if call.function:
        # Only its arguments tell one binding's template from another's.
        return [call.function if is_glue(call) else function_key(call.function)]
    frames = [each.frame for each in site.natives[site.natives.index(call) :] if not each.inlined]
    return [next(_native_keys(dump, frames, inlines=False))]


def _users_function(site: Site) -> list[str]:
    return [_python_key(frame) for frame in _python_callers([call.frame for call in site.calls])[-1:]]


def _raw_steps(dump: Dump, frames: list[Frame], whole: bool) -> Iterator[str]:
    callers = _python_callers(frames)
    for frame in frames:
        if module := dump.module_at(frame.instruction):
            yield f"{module.code_id or module.content_id or module.path}+{frame.module_offset}"
        else:
            yield f"generated {frame.symbol}" if frame.is_native else _python_key(frame)
        if callers and frame is callers[-1] and not whole:
            return


def is_symbolized(dump: Dump) -> bool:
    """Whether names were looked for in the files of the libraries on the event's stack, and some were found."""
    frames = (dump.event_thread or Thread()).frames
    return any(frame.function and not frame.symbol_source for frame in frames if frame.is_native)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def _frames(dump: Dump) -> list[Frame]:
    """A signal from another process finds the thread anywhere."""
    return [] if signal_origin(dump) == "process" else _trusted(dump.event_thread or Thread())


def _trusted(thread: Thread) -> list[Frame]:
    """Scanning finds whatever earlier calls left on the stack."""
    return [frame for frame in thread.frames if frame.trust != "scan"]


def _as_on_the_calling_thread(dump: Dump, frames: list[Frame]) -> list[Frame]:
    """Which member of a pool meets a bug is chance, so give the stack that the caller would have had in its place."""
    span = pool_span(dump, frames)
    pool = pool_of(dump, frames[span.start]) if span else None
    if not (span and pool and any(_category(dump, frame) == "own" for frame in frames[: span.start])):
        return frames  # the crash is in no task of a pool
    outer = frames[span.stop :]
    if caller := caller_by_frames(dump):
        callers_frames = _trusted(caller)
        if not (callers_span := pool_span(dump, callers_frames)):
            return frames
        outer = callers_frames[callers_span.stop :]
    elif all(frame.is_native for frame in frames):
        return frames
    # The pool's own frames differ between a worker, a caller that works and one that waits.
    task = [frame for frame in frames[: span.start] if not (frame.function or "").startswith(_ONLY_ON_WORKERS)]
    return [*task, replace(frames[span.start], function=pool.entry, inlines=[]), *outer]


def _kind(dump: Dump) -> list[str]:
    crash = dump.crash_info
    if signal_origin(dump) == "process":
        return [crash.signal, "sent"]
    thrown = crash.exception.symbol if crash.exception else None
    parts = [crash.signal, crash.access or "", failed_condition(crash.assertion or "") or "", thrown or ""]
    # A watchdog throws all its errors from one place. The commonest, a time-out, goes by that place alone.
    error = job_error(dump)
    cause = reason(error) if error and error.kind != "timeout" else ""
    return [*parts, cause] if cause else parts


def _cycle(dump: Dump, frames: list[Frame]) -> list[str]:
    """The functions that recursed, if the stack overflowed. Which of them met the stack's end is chance."""
    # The finding is the same test's answer from the whole dump, of which this may be a part.
    if not (find_overflow(dump) or any(finding.id in _FULL_STACK for finding in dump.findings[:1])):
        return []
    own: Counter[str] = Counter()
    interpreter: Counter[str] = Counter()
    for frame in frames:
        if not frame.is_native:
            own[_python_key(frame)] += 1
        elif (part := _category(dump, frame)) != "plumbing":
            (own if part == "own" else interpreter).update(_names(dump, frame, inlines=part == "own"))
        if frame.omitted_after:
            break
    cycles = (sorted(key for key, count in counts.items() if count >= _CYCLE_REPEATS) for counts in (own, interpreter))
    return next(filter(None, cycles), [])


def _category(dump: Dump, frame: Frame) -> str:
    """ "Plumbing" is seldom a crash's cause, and its names depend on the host's CPU and debug files."""
    whose = role(dump, dump.module_at(frame.instruction))
    if whose == "library" or (whose == "unknown" and frame.function):
        return "own"
    return "interpreter" if whose == "interpreter" else "plumbing"


def _native_part(dump: Dump, frames: list[Frame]) -> list[str]:
    """The innermost functions of the libraries that Python called and the outermost, or else the interpreter's."""
    parts = [(frame, _category(dump, frame)) for frame in takewhile(lambda frame: frame.is_native, frames)]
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
        if not (bare := function_key(name)).startswith(_LANGUAGE_HELPERS):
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
def function_key(function: str) -> str:
    """The same for a function however it was built."""
    return _BUILD_DETAIL.sub("", short_name(function))
