"""Tells a kill from a process that still runs. Every watched process keeps a record, so a record alone is no kill."""

from __future__ import annotations

import os
import time

from segvcatch.format.file_names import RECORD_SUFFIX, is_dump_name
from segvcatch.format.model import Ancestor, Dump, SoftError
from segvcatch.format.times import seconds
from segvcatch.store.processes import exists, own_pid_space, process_status

_DEFAULT_RECORD_MS = 5000
_MAX_RECORD_MS = 60_000
_MAX_COMMAND_BYTES = 16 << 10
_MISSED_RENEWALS = 6  # before a process counts as gone; a busy file server may delay a few
_MAX_CLOCK_ERROR_SECONDS = 86400
_POLL_SECONDS = 0.1

_hosts_with_wrong_clocks: set[str] = set()  # by boot id


def is_record(dump: Dump) -> bool:
    return dump.event.kind == "killed"


def is_gone(dump: Dump, path: str, *, wait: bool = True) -> bool:
    """Whether the process of the record `dump`, which was read from `path`, has ended and left the record behind.

    A fresh copy of an old record looks like the record of a living process whose host's clock is behind. Telling them
    apart takes a few seconds, once for a whole folder. Without `wait`, both count as living.
    """
    running = is_running_here(dump)
    if running:
        return False
    if not path.endswith(RECORD_SUFFIX) or "://" in path:
        # A record is uploaded, under a dump's name, only once its process is gone.
        is_uploaded = is_dump_name(os.path.basename(path).removesuffix(".gz")) and not path.endswith(RECORD_SUFFIX)
        return running is False or is_uploaded or _age(dump) > silence_limit(dump)
    modified = _modified(path)
    if modified is None:
        return False  # the process has just ended in an orderly way
    return running is False or _is_no_longer_renewed(dump, path, modified, wait)


def is_living(dump: Dump, path: str, *, wait: bool = True) -> bool:
    """Whether `dump` is a record that does not stand for a kill."""
    return is_record(dump) and not is_gone(dump, path, wait=wait)


def turn_into_snapshot(dump: Dump) -> str:
    """Make a living process's record read as what it is, so that no report calls it a kill. Returns the note added."""
    state = "is still running"
    if not is_running_here(dump):
        state = f"seems to be still running, and counts as killed only after {silence_limit(dump):g} s of silence"
    note = (
        f"this is the record of pid {dump.pid}, which {state}; `segvcatch snapshot {dump.pid}` gets its native frames"
    )
    dump.event.kind = "snapshot"
    dump.soft_errors.insert(0, SoftError("record", note))
    return note


def process_key(dump: Dump) -> tuple[object, ...]:
    """The same for all dumps and the record of one process, and for no other's."""
    process = dump.process
    return dump.system_info.boot_id, process.pid_namespace, dump.pid, process.start_ticks


def silence_limit(dump: Dump) -> float:
    """The seconds after its last renewal at which a record from another host or container stands for a kill."""
    return _MISSED_RENEWALS * _renewal_seconds(dump)


def is_running_here(dump: Dump) -> bool | None:
    """Whether the dump's process runs, or None if /proc cannot tell: it is of another host, container or user."""
    return _is_running(dump, dump.pid, dump.process.start_ticks)


def running_command(dump: Dump, ancestor: Ancestor) -> list[str]:
    """The ancestor's command line. Empty unless that very process still runs here."""
    try:
        with open(f"/proc/{ancestor.pid}/cmdline", "rb") as file:
            data = file.read(_MAX_COMMAND_BYTES)
    except OSError:
        return []
    is_whole = data.endswith(b"\0") and len(data) < _MAX_COMMAND_BYTES
    is_same = _is_running(dump, ancestor.pid, ancestor.start_ticks)
    return list(map(os.fsdecode, data[:-1].split(b"\0"))) if is_whole and is_same else []


def _is_running(dump: Dump, pid: int, start_ticks: int | None) -> bool | None:
    if start_ticks is None or (dump.system_info.boot_id, dump.process.pid_namespace) != own_pid_space():
        return None
    try:
        status = process_status(pid)
    except OSError:
        return None if exists(pid) else False
    return status.start_ticks == start_ticks and not status.has_ended


def _is_no_longer_renewed(dump: Dump, path: str, modified: float, wait: bool) -> bool:
    """The record's own time is by its host's clock, and its file's time is by the file server's. One may be wrong."""
    limit, age, file_age = silence_limit(dump), _age(dump), time.time() - modified
    if abs(age) <= limit or max(age, file_age) < -limit:
        return False
    if abs(file_age) > limit or age > _MAX_CLOCK_ERROR_SECONDS:
        return True
    host = dump.system_info.boot_id or path
    if age < 0 or not wait or host in _hosts_with_wrong_clocks:
        return False
    deadline = time.monotonic() + 2 * _renewal_seconds(dump) - max(file_age, 0)
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if _modified(path) != modified:
            _hosts_with_wrong_clocks.add(host)
            return False
    return True


def _renewal_seconds(dump: Dump) -> float:
    milliseconds = dump.watch.record_ms if dump.watch else 0
    return (min(milliseconds, _MAX_RECORD_MS) if milliseconds > 0 else _DEFAULT_RECORD_MS) / 1000


def _age(dump: Dump) -> float:
    return time.time() - (seconds(dump.time) or 0)


def _modified(path: str) -> float | None:
    """The file is opened, since NFS answers a plain `stat` from a cache that may be a minute old."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return None
