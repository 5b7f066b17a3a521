"""Native code used Python's C API without the GIL."""

from __future__ import annotations

import re
from itertools import takewhile

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding

ID = "gil-not-held"
EVENTS = ("crash",)
OUTRANKS = ("freed-python-object", "heap-corruption")
# What may be called without the GIL, and what releases it for a while by itself.
_ALLOWED = r"_?Py(Eval_|GILState_|Thread|Interpreter|Mem_Raw|OS_|_(Fatal|Is|Get|AddPending))"


def find(scene: Scene) -> Finding | None:
    python, site = scene.dump.python, scene.blame.site
    if (
        not scene.facts.is_self_inflicted
        or scene.facts.thread.holds_gil
        or python.free_threaded
        or python.state != "running"
    ):
        return None
    # Where the capture could not read Python's state, no thread is marked as the holder.
    if not any(thread.runs_python for thread in scene.dump.threads):
        return None
    if site is None or site.role != "library" or site.frame.is_guess:
        return None
    inside = [
        call for call in takewhile(lambda call: call is not site, scene.facts.natives) if call.role == "interpreter"
    ]
    entry = inside[-1] if inside else None
    if entry is None or not re.match("_?Py", entry.function) or re.match(_ALLOWED, entry.function):
        return None
    return Finding(
        ID,
        "likely",
        f"{entry.name} was called without the GIL {scene.words.where}.",
        [f"{describe(site)} called {entry.name}, and {scene.words.thread_label} does not hold the GIL."],
        "Take the GIL around the call, with PyGILState_Ensure, `py::gil_scoped_acquire` or Cython's `with gil`. "
        "A library that uses Python's API must be opened with `ctypes.PyDLL`, not `ctypes.CDLL`.",
    )
