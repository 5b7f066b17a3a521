"""Confines a replay where there is no Landlock: it gets no network, and sees every other folder as read-only."""

from __future__ import annotations

import ctypes
import os
import re

_NEW_USER, _NEW_MOUNTS, _NEW_NETWORK = 0x10000000, 0x20000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which statvfs numbers alike


def confine(folder: str) -> None:
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

    def check(result: int) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), "no namespace could be set up")

    def mount(source: bytes | None, target: bytes, flags: int) -> None:
        check(libc.mount(source, target, None, ctypes.c_ulong(flags), None))

    check(libc.unshare(_NEW_USER | _NEW_MOUNTS | _NEW_NETWORK))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    mount(None, b"/", _RECURSIVE | _PRIVATE)
    mount(own := os.fsencode(folder), own, _BIND)
    with open("/proc/self/mountinfo", "rb") as table:
        points = {re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]) for line in table}
    for point in points - {own}:
        if os.path.exists(point) and not re.match(rb"/(dev|proc)(/|$)", point):
            mount(None, point, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(point).f_flag & _KEPT_FLAGS)
    os.chdir(os.getcwd())  # onto the new mount
