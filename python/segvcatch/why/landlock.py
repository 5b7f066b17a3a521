"""Has the kernel keep a replay from writing outside its folder, from TCP, and from signalling other processes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PR_SET_NO_NEW_PRIVS = 38
_PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# By the version that brought them: writing, removing and making; moving; truncating.
_CHANGES = {1: 0x1FF2, 2: 1 << 13, 3: _TRUNCATE}
_CONNECT_TCP, _ABSTRACT_SOCKETS_AND_SIGNALS = 1 << 1, 3


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return int(ctypes.CDLL(None).syscall(number, *words))


def version() -> int:
    """0 before Linux 5.13, and where it is turned off."""
    return max(_call(_CREATE_RULESET, None, 0, 1), 0)


def confine(folder: str) -> None:
    known = version()
    changes = sum(bits for since, bits in _CHANGES.items() if since <= known)
    handled = struct.pack("QQQ", changes, _CONNECT_TCP * (known >= 4), _ABSTRACT_SOCKETS_AND_SIGNALS * (known >= 6))
    rules = _call(_CREATE_RULESET, handled, len(handled), 0)
    # Locks and queues between processes are files in /dev/shm.
    devices = changes & (_WRITE_FILE | _TRUNCATE)
    for path, allowed in ((folder, changes), ("/dev/shm", changes), ("/dev", devices), ("/proc", devices)):
        with contextlib.suppress(FileNotFoundError):
            _call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", allowed, os.open(path, os.O_PATH)), 0)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if _call(_RESTRICT_SELF, rules, 0) != 0:
        raise OSError("Landlock refused to confine a replay")
