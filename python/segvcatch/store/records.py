"""Which process a dump is of, and what became of it."""

from __future__ import annotations

import os
from typing import Optional

from segvcatch.format.model import Ancestor, Dump
from segvcatch.store.processes import is_running

ProcessKey = tuple[Optional[str], Optional[int], int, Optional[int]]

_MAX_COMMAND_BYTES = 16 << 10
_INTERRUPTED_STATUS = 130


def process_key(dump: Dump, ancestor: Ancestor | None = None) -> ProcessKey:
    """The same for all dumps of one process, and for no other's. With `ancestor`, that one's key."""
    pid, start_ticks = (ancestor.pid, ancestor.start_ticks) if ancestor else (dump.pid, dump.process.start_ticks)
    return dump.system_info.boot_id, dump.process.pid_namespace, pid, start_ticks


def is_child(dump: Dump) -> bool:
    return bool(dump.watch and dump.watch.role == "child")


def ended_well(dump: Dump) -> bool:
    """It exited with 0, became another program, or stopped being watched."""
    return dump.event.kind == "exited" and not dump.event.status


def is_interrupt(dump: Dump) -> bool:
    """Whether it is of Ctrl-C."""
    event = dump.event
    if event.kind == "terminated":
        return event.signal == "SIGINT"
    is_handling = any(one.type == "KeyboardInterrupt" for one in event.exceptions)
    return event.kind in ("exception", "exited") and (is_handling or event.status == _INTERRUPTED_STATUS)


def is_running_here(dump: Dump) -> bool | None:
    """Whether the dump's process runs, or None if /proc cannot tell: it is of another host, container or user."""
    return is_running(*process_key(dump))


def running_command(dump: Dump, ancestor: Ancestor) -> list[str]:
    """The ancestor's command line. Empty unless that very process still runs here."""
    try:
        with open(f"/proc/{ancestor.pid}/cmdline", "rb") as file:
            data = file.read(_MAX_COMMAND_BYTES)
    except OSError:
        return []
    is_whole = data.endswith(b"\0") and len(data) < _MAX_COMMAND_BYTES
    is_same = is_running(*process_key(dump, ancestor))
    return list(map(os.fsdecode, data[:-1].split(b"\0"))) if is_whole and is_same else []
