"""Whose process a dump is of."""

from __future__ import annotations

import contextlib
from functools import cache

from segvcatch.format import variables as names
from segvcatch.format.model import Dump
from segvcatch.store.processes import own_pid_space


def user(dump: Dump) -> str | None:
    """By its variables, which still say root after root has been dropped. Else by its id, if that is of this host."""
    uid = dump.process.uid
    stated = map(dump.process.environment.get, names.USERS)
    if name := next((one for one in stated if one and (one != "root" or not uid)), None):
        return name
    if not uid:
        return None if uid is None else "root"
    is_of_this_host = dump.system_info.boot_id == (own_pid_space() or ("",))[0]
    return (is_of_this_host and _local_name(uid)) or f"uid {uid}"


@cache
def _local_name(uid: int) -> str | None:
    import pwd  # Windows has none

    with contextlib.suppress(KeyError, OverflowError):
        return pwd.getpwuid(uid).pw_name
    return None
