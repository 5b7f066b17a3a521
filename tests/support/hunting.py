"""Runs scripts under `segvcatch hunt`."""

import re
import sys
import textwrap
import time

from support.crashing import Crash, run

# `heap` has the functions of programs/heap.cpp, and `libc` those of glibc.
PRELUDE = """\
import ctypes, os, sys
class Longs:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)
    def __getattr__(self, name):
        function = self.library[name]
        function.restype, function.argtypes = ctypes.c_long, None
        return lambda *arguments: function(*map(ctypes.c_long, arguments))
heap, libc = Longs(os.environ["HEAP_LIBRARY"]), Longs("libc.so.6")
"""


def hunt_script(folder, library, source, *flags, env=None, wrapper=(), launcher=(sys.executable,)):
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "job.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    env = {"SEGVCATCH_DIR": folder / "dumps", "SEGVCATCH_REPORT": 0, "HEAP_LIBRARY": library, **(env or {})}
    result = run([*wrapper, sys.executable, "-m", "segvcatch", "hunt", *flags, *launcher, script], env=env, cwd=folder)
    return Crash(result.returncode, result.stdout, result.stderr, folder / "dumps", script, time.time())


def block_of(job):
    return job.raw["crash_info"]["block"]


def facts_of(job):
    block = block_of(job)
    return block["error"], block["size"], block.get("offset"), block["found_at"]


def assert_clean(job):
    assert (job.status, job.paths) == (0, []), job.stderr
    assert "hunt found no memory error\n" in job.stderr


def count_before(words, job):
    """The number in the closing summary that comes before these words, or 0."""
    found = re.search(rf"([\d,]+) {words}", job.stderr)
    return int(found[1].replace(",", "")) if found else 0
