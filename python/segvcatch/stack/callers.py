"""Which Python thread made the call that a library's own thread was working on."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from segvcatch.format.model import Dump, Frame, Module, Thread
from segvcatch.known.libraries import Pool, lookup
from segvcatch.stack.owners import role
from segvcatch.stack.places import native_frames
from segvcatch.stack.signals import signal_origin
from segvcatch.stack.waits import is_blocked


def calling_thread(dump: Dump) -> Thread | None:
    """If the crashing thread runs no Python, the Python thread that it was working for, where that is clear."""
    return _only(possible_callers(dump))


def possible_callers(dump: Dump) -> list[Thread]:
    """The Python threads that the crashing thread may have been working for."""
    candidates = _callers_by_frames(dump)
    if len(candidates) > 1 and (worker := dump.crashed):
        # A pool hands its workers the address of a job that lies on the caller's stack. The registers are the better
        # witness, since a worker's own stack may keep addresses from its earlier jobs.
        registers = [value for frame in worker.frames for value in frame.registers.values()]
        for addresses in (registers, _stack_words(worker)):
            candidates = _narrowed(candidates, partial(_call_holds_any, addresses))
    return candidates


def caller_by_frames(dump: Dump) -> Thread | None:
    """`calling_thread` from the frames alone, so that every copy of a dump gives the same answer."""
    return _only(_callers_by_frames(dump))


def _callers_by_frames(dump: Dump) -> list[Thread]:
    """The Python threads that are inside the same pool or library."""
    worker = _native_worker(dump)
    if worker is None:
        return []
    modules = _modules(dump, worker.frames)
    library = next((module for module in modules if role(dump, module) == "library"), None)

    def is_in_library(thread: Thread) -> bool:
        return any(module is library for module in _modules(dump, thread.native_top))

    candidates = pool_users(dump)
    if not candidates:
        candidates = [one for one in dump.threads if one.runs_python and is_in_library(one)] if library else []
    elif len(candidates) > 1 and (span := pool_span(dump, worker.frames)) and span.start:
        # Several Python threads each have a team. The members of one start from the same function.
        task = _function_start(worker.frames[span.start - 1])
        candidates = _narrowed(candidates, is_in_library)
        if all(_task(dump, thread) is not None for thread in candidates):
            candidates = _narrowed(candidates, lambda thread: _task(dump, thread) == task)
    return candidates


def pool_users(dump: Dump) -> list[Thread]:
    """The Python threads that are inside a library whose pool the crashing thread may belong to. It needs no names."""
    worker = _native_worker(dump)
    pools = {module.base_addr for module in _modules(dump, worker.frames) if lookup(module).pool} if worker else ()
    threads = (thread for thread in dump.threads if thread.runs_python) if pools else ()
    return [thread for thread in threads if any(m.base_addr in pools for m in _modules(dump, thread.native_top))]


def pool_of(dump: Dump, frame: Frame) -> Pool | None:
    """The pool whose own code `frame` is, as opposed to the work that it runs."""
    pool = lookup(dump.module_at(frame.instruction)).pool
    return pool if pool and re.match(pool.functions, frame.function or "") else None


def pool_span(dump: Dump, frames: Sequence[Frame]) -> range | None:
    """The indexes of the outermost run of a pool's own frames, among the native frames at the top of `frames`."""
    in_pool = [bool(pool_of(dump, frame)) for frame in takewhile(lambda frame: frame.is_native, frames)]
    if not any(in_pool):
        return None
    start = stop = len(in_pool) - in_pool[::-1].index(True)
    while start and in_pool[start - 1]:
        start -= 1
    return range(start, stop)


def _native_worker(dump: Dump) -> Thread | None:
    thread = dump.crashed
    return thread if thread and not thread.runs_python and signal_origin(dump) in ("fault", "raise") else None


def _modules(dump: Dump, frames: Sequence[Frame]) -> list[Module]:
    """A guessed frame may be left over from an earlier call."""
    return [module for frame in frames if not frame.is_guess and (module := dump.module_at(frame.instruction))]


def _task(dump: Dump, thread: Thread) -> int | None:
    """Where the function starts that the pool runs on `thread`. None if that is unknown, or it only waits."""
    span = pool_span(dump, thread.frames)
    inner = thread.frames[span.start - 1] if span and span.start else None
    return _function_start(inner) if inner and role(dump, dump.module_at(inner.instruction)) != "runtime" else None


def _function_start(frame: Frame) -> int | None:
    return None if frame.offset is None or frame.function_offset is None else frame.offset - frame.function_offset


def _stack_words(thread: Thread) -> Sequence[int]:
    data = thread.stack_memory.data if thread.stack_memory else b""
    return struct.unpack_from(f"<{len(data) // 8}Q", data)


def _call_holds_any(addresses: Sequence[int], thread: Thread) -> bool:
    """Whether one of `addresses` is in the part of the stack that the thread's native call in progress uses."""
    pointers = [frame.stack_pointer for frame in thread.native_top if frame.stack_pointer]
    low, high = min(pointers, default=0), max(pointers, default=0)
    return any(low <= address < high for address in addresses)


def _only(threads: list[Thread]) -> Thread | None:
    return threads[0] if len(threads) == 1 else None


def _narrowed(threads: list[Thread], test: Callable[[Thread], bool]) -> list[Thread]:
    return list(filter(test, threads)) or threads


def is_idle_worker(dump: Dump, thread: Thread) -> bool:
    """Whether the thread belongs to a pool of OpenMP, TBB or a BLAS, and runs none of its work."""
    frames = [frame for frame in native_frames(thread) if role(dump, dump.module_at(frame.instruction)) != "runtime"]
    if thread.runs_python or not frames:
        return False
    # A stripped BLAS does not name the pool's own functions.
    is_in_pool_library = all(lookup(dump.module_at(frame.instruction)).pool for frame in frames)
    return all(pool_of(dump, frame) for frame in frames) or (is_in_pool_library and is_blocked(dump, thread))
