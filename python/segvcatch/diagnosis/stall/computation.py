"""Tells one long native computation, whose state never repeats, from a loop that spins on nothing."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.diagnosis.stall.busy_loop import is_computing, is_in_regex
from segvcatch.format.model import Dump, Thread
from segvcatch.stack.places import native_calls, native_frames, python_frames

# These differ within the tightest loop.
_PLACE_REGISTERS = ("rip", "eflags", "pc", "pstate")
_EVALUATION = "_PyEval_EvalFrame"


def computing_thread(snapshots: Sequence[Dump]) -> Thread | None:
    """A thread that is in one and the same native call in all these dumps of a process, each time with other values."""
    first = snapshots[0]
    # A library's own threads may spin at any time. They do the job's work only while Python is inside a library.
    is_in_library = any(
        call.role == "library" for one in first.threads if one.runs_python for call in native_calls(first, one)
    )
    for thread in (one for one in first.threads if one.runs_python or is_in_library):
        looks = [(dump, one) for dump in snapshots for one in dump.threads if one.thread_id == thread.thread_id]
        if len(looks) == len(snapshots) and all(_is_in_native_call(*look) for look in looks):
            lines = {tuple((frame.file, frame.line) for frame in python_frames(one.frames)) for _, one in looks}
            if len(lines) == 1 and _all_differ([one for _, one in looks]):
                return thread
    return None


def _is_in_native_call(dump: Dump, thread: Thread) -> bool:
    has_left_python = any(not (frame.function or "").startswith(_EVALUATION) for frame in native_frames(thread)[:1])
    return has_left_python and is_computing(dump, thread) and not is_in_regex(dump, thread)


def _all_differ(looks: Sequence[Thread]) -> bool:
    """Where the registers could not be read, nothing says that they do not."""
    registers = (one.frames[0].registers for one in looks)
    values = [tuple(value for name, value in one.items() if name not in _PLACE_REGISTERS) for one in registers]
    return len(set(values)) == len(values) or any(one.stopped_by in ("proc", "none") for one in looks)
