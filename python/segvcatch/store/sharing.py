"""A folder that is set-group-id and writable by its group is shared: that group can read what is written there.

The capture has the same rule, in csrc/dump/file.cpp.
"""

from __future__ import annotations

import contextlib
import os
import stat

READABLE, WRITABLE = 0o640, 0o660
_SHARED = stat.S_ISGID | stat.S_IWGRP


def is_shared(folder: str) -> bool:
    try:
        return os.stat(folder or os.curdir).st_mode & _SHARED == _SHARED
    except OSError:
        return False


def share(descriptor: int, path: str, mode: int = READABLE) -> None:
    """Give a new, private file this mode if its folder is shared. The umask has no say."""
    if is_shared(os.path.dirname(path)):
        with contextlib.suppress(OSError):  # a mounted bucket has no modes
            os.fchmod(descriptor, mode)


def share_folder(folder: str) -> None:
    """Share a folder of this user's if the one above it is shared."""
    if is_shared(parent := os.path.dirname(folder) or os.curdir) and not (is_shared(folder) or os.path.islink(folder)):
        with contextlib.suppress(OSError):
            os.chmod(folder, stat.S_IMODE(os.stat(parent).st_mode) & ~stat.S_IRWXO)


def make_folders(folder: str, mode: int = 0o700) -> None:
    """Like `os.makedirs`, but what is made within a shared folder is shared too."""
    if os.path.isdir(folder := os.path.abspath(folder)):
        return
    if not os.path.lexists(parent := os.path.dirname(folder)):
        make_folders(parent, mode)
    os.makedirs(folder, mode, exist_ok=True)
    share_folder(folder)


def is_colleagues(path: str) -> bool:
    """Whether it is another user's file in a shared folder."""
    try:
        return is_shared(os.path.dirname(path)) and os.stat(path).st_uid != os.geteuid()
    except OSError:
        return False
