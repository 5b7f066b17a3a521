"""Which collective operation a thread is in, and whether the ranks of a job are in different ones."""

from __future__ import annotations

import re
from collections.abc import Sequence

from segvcatch.format.model import Dump, Frame, Thread
from segvcatch.known.waiting_places import (
    COLLECTIVE_FILES,
    COLLECTIVE_FUNCTIONS,
    COLLECTIVE_LIBRARIES,
    GPU_WAIT_FILES,
    GPU_WAIT_LIBRARIES,
)
from segvcatch.stack.owners import role
from segvcatch.stack.places import library_frames, main_thread, native_frames

UNNAMED = "a collective"
IN_BACKWARD = "a collective of the backward pass"  # where DDP and FSDP reduce the gradients
# Ranks rightly stand in different calls of these at one time.
_NOT_MATCHED = r"(?i)send|recv|wait|probe|test|_group$|^a collective$"


def collective_of(dump: Dump, thread: Thread) -> str | None:
    """Such as "all_reduce", as the program called it. `unnamed_collective` where only native frames show it."""
    if frame := collective_frame(thread.frames):
        return frame.function
    for frame in reversed(native_frames(thread)):
        if match := re.match(COLLECTIVE_FUNCTIONS, frame.function or ""):
            return match["mpi"] or unnamed_collective(thread.frames)
        if re.match(COLLECTIVE_LIBRARIES, frame.module or ""):
            return unnamed_collective(thread.frames)
    return None


def collective_frame(frames: Sequence[Frame]) -> Frame | None:
    """The Python function by which the program entered a collective."""
    return next((frame for path, frame in reversed(library_frames(frames)) if re.match(COLLECTIVE_FILES, path)), None)


def unnamed_collective(frames: Sequence[Frame]) -> str:
    """What to call a collective that native code started from these frames."""
    return IN_BACKWARD if _innermost_library_file(frames).startswith("torch/autograd/") else UNNAMED


def may_be_in_collective(dump: Dump, thread: Thread) -> bool:
    """Whether the thread is where ranks wait for each other without a frame that says so."""
    modules = (dump.module_at(frame.instruction) for frame in native_frames(thread))
    library = next((module.filename for module in modules if module and role(dump, module) == "library"), "")
    is_computing = thread.running and library.startswith("libtorch")
    in_native_wait = bool(re.match(GPU_WAIT_LIBRARIES, library)) and not is_computing
    return in_native_wait or _innermost_library_file(thread.frames).startswith(GPU_WAIT_FILES)


def _innermost_library_file(frames: Sequence[Frame]) -> str:
    return next((path for path, _ in library_frames(frames)), "")


def mismatched_collectives(dumps: Sequence[Dump]) -> dict[str, list[Dump]]:
    """The dumps by the collective that each is in, the fewest first, if those differ. Otherwise empty.

    `dumps` are of the ranks of one hung job, at least one for each place where ranks stand. It is empty unless all of
    them wait in a collective: a rank that is elsewhere, or that sends or receives, explains the others' wait.
    """
    groups: dict[str, list[Dump]] = {}
    for dump in dumps:
        main = main_thread(dump)
        name = collective_of(dump, main) if main else None
        if name is None or re.search(_NOT_MATCHED, name):
            return {}
        groups.setdefault(name, []).append(dump)
    return dict(sorted(groups.items(), key=lambda group: len(group[1]))) if len(groups) > 1 else {}
