"""Hunts a child that writes past the end of a block."""

from __future__ import annotations

import os
import subprocess

from segvcatch.doctor import Check
from segvcatch.doctor.child import NO_UPLOAD, last_line, run_script
from segvcatch.store.folder import dumps_in
from segvcatch.store.reading import load

PROGRAM = """\
import ctypes
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
ctypes.memset(malloc(64), 0, 65)
"""


def check_hunting(scratch: str) -> Check:
    folder = os.path.join(scratch, "hunted")
    variables = {**NO_UPLOAD, "SEGVCATCH_DIR": folder, "SEGVCATCH_REPORT": "0"}
    hunt = ["-m", "segvcatch", "hunt", "--no-objects"]
    child = run_script(os.path.join(scratch, "hunted.py"), PROGRAM, variables, subprocess.PIPE, hunt)
    dumps = list(map(load, dumps_in(folder)))
    if not any(dump.crash_info.block for dump in dumps):
        return Check(
            "hunting", "warning", f"an overflow was missed, and `segvcatch hunt` printed {last_line(child.stderr)}"
        )
    return Check("hunting", "ok", "`segvcatch hunt` stops at a write past the end of a block")
