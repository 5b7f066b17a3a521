"""Native code used Python's C API without the GIL."""

from __future__ import annotations

import re
from itertools import takewhile

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE, Symptom
from segvcatch.diagnosis.wording import describe

# What may be called without the GIL, and what releases it for a while by itself.
_ALLOWED = r"_?Py(Eval_|GILState_|Thread|Interpreter|Mem_Raw|OS_|_(Fatal|Is|Get|AddPending))"


@cause("gil-not-held", BAD_STATE | Symptom.HUNTED_ACCESS)
def gil_not_held(scene: Scene) -> Claim | None:
    site = scene.blame.site
    if not scene.facts.lacks_gil or site is None or site.role != "library" or site.frame.is_guess:
        return None
    inside = [
        call for call in takewhile(lambda call: call is not site, scene.facts.natives) if call.role == "interpreter"
    ]
    entry = inside[-1] if inside else None
    if entry is None or not re.match("_?Py", entry.function) or re.match(_ALLOWED, entry.function):
        return None
    return Claim(
        Link.CALL,
        f"{entry.name} was called without the GIL {scene.words.where}.",
        [f"{describe(site)} called {entry.name}, and {scene.words.thread_label} does not hold the GIL."],
        "Take the GIL around the call, with PyGILState_Ensure, `py::gil_scoped_acquire` or Cython's `with gil`. "
        "A library that uses Python's API must be opened with `ctypes.PyDLL`, not `ctypes.CDLL`.",
    )
