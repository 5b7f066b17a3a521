"""Crashes this environment's Python in a root file system that has no compiler and no libunwind. ci/wheels runs it.

usage: bare_root.py OLD_SYSROOT

The root holds the interpreter, this environment, and the few libraries that Python itself needs. A Python from
conda-forge runs on glibc 2.17, and so gets the old sysroot's C library in place of this machine's.
"""

import _ctypes
import binascii
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

JOB = """
import ctypes, faulthandler, threading, segvcatch
def work():
    faulthandler._stack_overflow()
threading.Thread(target=work).start()
"""
HUNTED_JOB = """
import ctypes
libc = ctypes.CDLL("libc.so.6")
libc.malloc.restype = ctypes.POINTER(ctypes.c_char)
block = libc.malloc(64)
libc.free(block)
block[0]
"""


def system_libraries():
    files = [os.path.realpath(sys.executable), *(getattr(module, "__file__", None) for module in (_ctypes, binascii))]
    files += Path(sys.prefix).glob("lib/*/site-packages/multi_demangle/*.so")
    listing = subprocess.run(["ldd", *filter(None, files)], capture_output=True, text=True).stdout
    found = set(re.findall(r"(/\S+) \(0x", listing))
    return {Path(path) for path in found if not path.startswith((sys.base_prefix, sys.prefix))}


def furnish(root, old_sysroot):
    is_conda = Path(sys.base_prefix, "conda-meta").exists()
    if is_conda:
        shutil.copytree(
            old_sysroot / "lib64",
            root / "lib64",
            ignore=lambda _, names: [n for n in names if not re.search(r"\.so\.\d", n)],
        )
        (root / "lib").symlink_to("lib64")
    for library in () if is_conda else system_libraries():
        (root / library.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library.relative_to("/"))
    for folder in ("/proc", "/dev", "/tmp", sys.base_prefix, sys.prefix):
        (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    assert not [*root.rglob("*unwind*"), *root.rglob("cc")]


def crash_in(root, *arguments):
    """Run Python with these arguments in `root`, and return how it ended and its dump."""
    steps = [["mount", "--rbind", path, f"{root}{path}"] for path in ("/proc", "/dev", sys.base_prefix, sys.prefix)]
    steps.append(["exec", "chroot", str(root), sys.executable, *arguments])
    env = {"PATH": os.defpath + ":/usr/sbin:/sbin", "SEGVCATCH_DIR": "/tmp", "XDG_CACHE_HOME": "/tmp/cache"}
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", "\n".join(map(shlex.join, steps))]
    job = subprocess.run(command, env=env, capture_output=True, text=True)
    assert job.returncode == -11, job.stderr
    [path] = root.glob("tmp/*.json")
    dump = json.loads(path.read_text())
    path.unlink()
    return job, dump


def main(old_sysroot):
    assert any(file.name == "LICENSE.libunwind" for file in metadata.files("segvcatch"))
    with tempfile.TemporaryDirectory() as folder:
        furnish(Path(folder), old_sysroot)
        job, dump = crash_in(Path(folder), "-c", JOB)
        _, hunted = crash_in(Path(folder), "-m", "segvcatch", "hunt", sys.executable, "-c", HUNTED_JOB)
    # An old glibc finds a library's unwind tables in another way.
    assert "ffi_call" in str(hunted["crash_info"]["block"]["freed"]), hunted["crash_info"]
    assert dump["soft_errors"] == [], dump["soft_errors"]
    assert dump["findings"][0]["id"] == "stack-overflow", job.stderr
    assert "in work" in job.stderr, job.stderr
    print(f"caught and explained, on {dump['system_info']['libc']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
