"""Hunts a child that writes past the end of a block."""

from __future__ import annotations

from segvcatch.doctor import Check
from segvcatch.doctor.child import last_line, run_for_dumps
from segvcatch.store.reading import load

PROGRAM = """\
import ctypes
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
ctypes.memset(malloc(64), 0, 65)
"""


def check_hunting(scratch: str) -> Check:
    child, paths = run_for_dumps(f"{scratch}/hunted", PROGRAM, {}, ["-m", "segvcatch", "hunt", "--no-objects"])
    if not any(load(path).crash_info.block for path in paths):
        return Check(
            "hunting", "warning", f"an overflow was missed, and `segvcatch hunt` printed {last_line(child.stderr)}"
        )
    return Check("hunting", "ok", "`segvcatch hunt` stops at a write past the end of a block")
