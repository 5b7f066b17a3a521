"""How a dump's file is named. The capture is built from this file, so it imports nothing of segvcatch."""

from __future__ import annotations

import os
import re

# The time is such as 20261225T061200, in UTC. The host is its first label, with _ for all but letters, digits and -.
STEM = "{time}-{host}-{pid}-{id}"
HOST_CHARACTERS = 40
ID_DIGITS = 8
SUFFIX = ".json"
PARTIAL_SUFFIX = ".part"  # follows the name of a file that is still being written
JOURNAL_SUFFIX = ".journal"  # in place of SUFFIX; the pid is the recorder's
CALL_SUFFIX = ".call"  # in place of SUFFIX: the failing call that was saved with that dump
IN_JOURNAL = "#"  # JOURNAL#ID is the path of a dump that only a journal holds
RECORD_SUFFIX = ".record"  # what earlier releases kept of a killed process
# Asks the watched processes for a snapshot. It holds an id, and then the pids that are meant, or none for all.
REQUEST = "snapshot.request"
HEAD_BYTES = 512  # the event stands this near the start of a dump that segvcatch wrote
JOURNAL_SUFFIXES = (JOURNAL_SUFFIX, JOURNAL_SUFFIX + ".gz")
READABLE_SUFFIXES = (SUFFIX, SUFFIX + ".gz", RECORD_SUFFIX, *JOURNAL_SUFFIXES)  # what is read in a folder or a bucket

# A copy at a destination has the whole id, and more of the host.
_STEM = STEM.format(time=r"\d{8}T\d{6}", host=r"[\w-]*", pid=r"(?P<pid>\d+)", id=f"(?P<id>[0-9a-f]{{{ID_DIGITS},}})")
_DUMP = f"{_STEM}(?:{re.escape(SUFFIX)}|{re.escape(RECORD_SUFFIX)})"
_JOURNAL = _STEM + re.escape(JOURNAL_SUFFIX)
_WRITER_BYTES = 4


def stem_of(time: str, host: str, pid: int, own_id: str) -> str:
    """`time` is as a dump has it."""
    host = re.sub(r"[^A-Za-z0-9-]", "_", host.partition(".")[0][:HOST_CHARACTERS])
    return STEM.format(time=re.sub("[-:]", "", time[:19]), host=host, pid=abs(pid), id=own_id[:ID_DIGITS])


def pid_in_name(name: str) -> int | None:
    """The process that a dump's or record's file is named for, or None if segvcatch did not give it this name."""
    match = re.fullmatch(_DUMP, name)
    return int(match["pid"]) if match else None


def id_in_name(name: str) -> str | None:
    """Likewise, the start of the dump's id."""
    match = re.fullmatch(_DUMP, name)
    return match["id"] if match else None


def is_dump_name(name: str) -> bool:
    return pid_in_name(name) is not None


def call_path(dump_path: str) -> str:
    return dump_path.removesuffix(".gz").removesuffix(SUFFIX) + CALL_SUFFIX


def dump_of_call(path: str) -> str:
    return path.removesuffix(CALL_SUFFIX) + SUFFIX


def is_call_name(name: str) -> bool:
    return name.endswith(CALL_SUFFIX) and is_dump_name(dump_of_call(name))


def is_journal_name(name: str) -> bool:
    """Whether a recorder gave a file this name."""
    return bool(re.fullmatch(_JOURNAL, name))


def host_in_name(name: str) -> str:
    """Of a dump or a journal."""
    return name.rsplit("-", 2)[0].partition("-")[2]


def is_journal(path: str) -> bool:
    return path.endswith(JOURNAL_SUFFIXES)


def split_journal_path(path: str) -> tuple[str, str | None]:
    """The file, and the id that JOURNAL#ID names in it."""
    file, _, dump_id = path.rpartition(IN_JOURNAL)
    is_in_journal = file and re.fullmatch("[0-9a-f]{1,32}", dump_id) and not os.path.lexists(path)
    return (file, dump_id) if is_in_journal else (path, None)


def partial_path(path: str) -> str:
    """Where to write what is to replace `path`. It differs for each writer."""
    return f"{path}.{os.urandom(_WRITER_BYTES).hex()}{PARTIAL_SUFFIX}"


def is_partial_name(name: str) -> bool:
    """Whether this is a dump or a journal that the capture, or a later writer, has not finished."""
    match = re.fullmatch(rf"(.*?)(?:\.[0-9a-f]{{{2 * _WRITER_BYTES}}})?{re.escape(PARTIAL_SUFFIX)}", name)
    return bool(match and (is_dump_name(match[1]) or is_journal_name(match[1])))
