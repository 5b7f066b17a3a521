"""Crashing through tests/programs/faults.cpp, and the hostile surroundings to do it in."""

import base64
import functools
import os
import platform
import re
import subprocess
import sysconfig
import textwrap
import time
from pathlib import Path

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import assert_in_order, crashing_thread, run

IS_EMULATED = "TEST_TARGET_PYTHON" in os.environ
IS_X86 = platform.machine() == "x86_64" and not IS_EMULATED
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
needs_kernel = pytest.mark.needs_kernel
x86_only = pytest.mark.skipif(not IS_X86, reason="only x86_64 behaves so")
with_gil = pytest.mark.skipif(IS_FREE_THREADED, reason="a free-threaded build has no GIL, and its own heap for objects")

SECCOMP_ERRNO, SECCOMP_TRAP, SECCOMP_KILL, SECCOMP_HANG = 0x50000, 0x30000, 0x80000000, 0x7FC00000
OWN_MOUNTS = ("unshare", "--user", "--map-root-user", "--mount")
AS_PID_1 = (*OWN_MOUNTS, "--pid", "--fork", "--mount-proc")

PRELUDE = """\
import ctypes, mmap, os, resource, signal, sys, threading, time
lib = ctypes.CDLL({faults!r})
handlers, sandbox = ctypes.CDLL({handlers!r}), ctypes.CDLL({sandbox!r})
def filter_call(number, action):
    assert sandbox.filter_call(number, ctypes.c_uint(action)) >= 0
"""


def build_prelude(folder):
    """Code that loads the test libraries: `lib`, `handlers`, `sandbox`, and `filter_call(number, action)`."""
    flags = ("-fno-stack-protector", "-U_FORTIFY_SOURCE")
    built = {
        name: str(build_library(PROGRAMS / f"{name}.cpp", folder / f"lib{name}.so", *flags))
        for name in ("faults", "handlers", "sandbox")
    }
    return PRELUDE.format(**built)


def in_function(source, name="work"):
    """`source` as the body of a function that is then called, so that a stack has a name to look for."""
    return f"def {name}():\n{textwrap.indent(textwrap.dedent(source), '    ')}\n{name}()\n"


@functools.cache
def system_calls():
    """The number of each system call, by name."""
    macros = subprocess.check_output(["gcc", "-dM", "-E", "-include", "sys/syscall.h", "-xc", "/dev/null"], text=True)
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", macros))
    aliases = re.findall(r"#define __NR_(\w+) __NR3264_(\w+)", macros)
    return {"close_range": "436", **numbers, **{name: numbers[other] for name, other in aliases if other in numbers}}


def deny(*names, action=SECCOMP_ERRNO | 1):
    """Code that makes these system calls fail."""
    return "".join(f"filter_call({system_calls()[name]}, {action})\n" for name in names)


@functools.cache
def _has_namespaces():
    return not IS_EMULATED and run(["sh", "-c", " ".join([*AS_PID_1, "true"])]).returncode == 0


def require_namespaces():
    if not _has_namespaces():
        pytest.skip("this user cannot make user, mount and pid namespaces here")


def assert_whole_crash(crash, status=-11):
    """The process died of its fault in `work`, and left one dump with both halves of the stack."""
    assert crash.status == status, crash.stderr
    assert crash.dump["crash_info"]["type"] == "SIGSEGV / SEGV_MAPERR"
    thread = crashing_thread(crash.dump)
    assert thread["frames"][0]["function"] == "write_at"
    assert_in_order(thread, "write_at", "fault", "work")
    assert [path.name for path in crash.folder.iterdir() if path.is_file()] == [crash.path.name]


def soft_errors(document):
    return " | ".join(error["message"] for error in document["soft_errors"])


def python_frames(thread):
    return [frame for frame in thread["frames"] if frame["language"] == "python"]


def decoded(memory):
    return base64.b64decode(memory["data"])


def processes_in(folder):
    """The live processes whose working directory is `folder`, once those that are dying have had time to."""
    for _ in range(200):
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            try:
                found += [link.parent.name] if os.readlink(link) == str(folder) else []
            except OSError:
                continue
        if not found:
            break
        time.sleep(0.01)
    return found
