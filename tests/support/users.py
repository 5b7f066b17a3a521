"""Runs commands as other users, who need no account."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

TEAM = 4242
_CLONE_NEWNS, _BIND, _PRIVATE = 0x20000, 0x5000, 0x44000


def _can_mount():
    return os.geteuid() == 0 and subprocess.run("unshare -m true", shell=True, capture_output=True).returncode == 0


needs_users = pytest.mark.skipif(not _can_mount(), reason="needs root and a mount namespace, to be other users")


def shared_folder(path):
    path.mkdir()
    os.chown(path, 0, TEAM)
    path.chmod(0o2770)
    return path


def become(uid, groups, folder):
    """A `preexec_fn`. Python and `folder` may lie below a private folder, which a mount of its own then replaces."""

    def switch():
        libc = ctypes.CDLL(None)
        assert libc.unshare(_CLONE_NEWNS) == libc.mount(None, b"/", None, _PRIVATE, None) == 0
        needed = {Path(path).resolve() for path in (sys.prefix, sys.base_prefix, folder)}
        handles = {path: os.open(path, os.O_PATH) for path in needed}
        os.umask(0o022)
        for path in sorted(needed):
            if closed := [above for above in path.parents if above.exists() and not above.stat().st_mode & 0o001]:
                assert libc.mount(b"tmpfs", bytes(closed[-1]), b"tmpfs", 0, b"mode=755") == 0
            if not path.exists():
                path.mkdir(parents=True)
                assert libc.mount(b"/proc/self/fd/%d" % handles[path], bytes(path), None, _BIND, None) == 0
        os.chdir(folder)
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        os.umask(0o077)

    os.chmod(folder, 0o755)
    return switch
