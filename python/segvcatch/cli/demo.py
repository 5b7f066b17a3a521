"""Crash a child process and show its report.

The child is a small program that hands the C library a buffer which was never allocated. Its dump goes to the
dump folder, and to any destination that is set, as a real one would.

examples:
  segvcatch demo
  segvcatch demo && segvcatch symbolize --all
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile

from segvcatch.doctor.child import require_extension, run_script
from segvcatch.format.errors import UserError

PROGRAM = """\
import ctypes
import queue
import threading

import segvcatch


def copy_sample(target, sample):
    ctypes.memmove(target, sample, len(sample))


def train(buffers):
    for step in range(100):
        segvcatch.set_context(step=step)
        with segvcatch.context(sample=f"shard-{step // 16}/{step:04}.bin"):
            copy_sample(buffers.get(step // 16), bytes(64))


threading.Thread(target=queue.Queue().get, name="prefetch", daemon=True).start()
segvcatch.breadcrumb("allocated 2 buffers")
train({0: ctypes.create_string_buffer(64), 1: ctypes.create_string_buffer(64)})
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    require_extension()
    with tempfile.TemporaryDirectory(prefix="segvcatch-demo-") as folder:
        script = os.path.join(folder, "train.py")
        child = run_script(script, PROGRAM, {"SEGVCATCH": "1", "SEGVCATCH_REPORT": "1"}, sys.stdout)
    if child.returncode != -signal.SIGSEGV:
        raise UserError(f"the demo ended with status {child.returncode} and not with SIGSEGV; try `segvcatch doctor`")
    return 0
