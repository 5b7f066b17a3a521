"""The file that holds a failing call. docs/dump-format.md describes it.

Its scripts and pickles are code. Only `segvcatch why` reads past its header, and only through `copy_if_trusted`.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from segvcatch.format.call_file import HEADER_BYTES, SIGNATURE, SUMMARY_AT
from segvcatch.format.errors import UserError

_ORIGIN, _SCRIPT, _VALUE = b"o", b"s", b"v"
_RECORD_HEAD = 20  # the kind, the length and a newline


class Origin(NamedTuple):
    """What the process was like."""

    python: str
    folder: str
    environment: dict[str, str]  # the variables that steer native libraries
    packages: list[str]  # that had loaded an extension, in order
    folders: list[str]  # where those lie that are not installed


class SavedScript(NamedTuple):
    folders: list[str]  # that its imports need on sys.path
    imports: list[str]
    variables: dict[str, int]  # where in the file each one's pickle starts
    code: str
    places: dict[str, str]  # by the last name of what is called: the job's file and line


class CallWriter:
    """Adds records after the header. One counts only once its head is written, so the writer may die at any time."""

    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self._file = open(descriptor, "r+b", buffering=0, closefd=False)  # noqa: SIM115
        self._most_bytes = most_bytes
        self.size = HEADER_BYTES

    def rewind(self) -> None:
        self._file.truncate(self.size)

    @contextlib.contextmanager
    def _record(self, kind: bytes) -> Iterator[tuple[BinaryIO, int, int]]:
        start = self._file.seek(self.size + _RECORD_HEAD)
        try:
            yield self._file, start, self._most_bytes - start
            end = self._file.tell()
            os.pwrite(self._file.fileno(), b"%s%018d\n" % (kind, end - start), self.size)
            self.size = end
        finally:
            self.rewind()

    def _add_json(self, kind: bytes, fields: dict[str, object]) -> None:
        data = json.dumps(fields).encode()
        with self._record(kind) as (file, _, room):
            if len(data) > room or file.write(data) != len(data):
                raise OSError("there is no room for the record")

    def add_origin(self, origin: Origin) -> None:
        self._add_json(_ORIGIN, origin._asdict())

    def add_script(self, script: SavedScript) -> None:
        self._add_json(_SCRIPT, script._asdict())

    def add_value(self) -> contextlib.AbstractContextManager[tuple[BinaryIO, int, int]]:
        """Gives the file to pickle into, the value's place, and how many bytes it may take."""
        return self._record(_VALUE)

    def set_summary(self, text: str) -> None:
        room = HEADER_BYTES - SUMMARY_AT - 1
        os.pwrite(self._file.fileno(), text.encode(errors="replace")[:room].ljust(room), SUMMARY_AT)


def _open(path: str) -> BinaryIO:
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def _summary(file: BinaryIO, dump_id: str) -> str | None:
    header = file.read(HEADER_BYTES) or b""
    is_ours = header[:SUMMARY_AT].strip() == f"{SIGNATURE}{dump_id}".encode(errors="replace")
    return header[SUMMARY_AT:].decode(errors="replace").strip() if is_ours else None


def read_summary(path: str, dump_id: str) -> str | None:
    """What was saved with that dump, or why nothing was. None if it was not tried."""
    try:
        with _open(path) as file:
            return _summary(file, dump_id)
    except OSError:
        return None


def copy_if_trusted(path: str, dump_id: str, copy: str) -> None:
    """Raises UserError unless only this user can have written the file, and it is that dump's."""
    import shutil

    refusal = f"{path} is not loaded, since a saved call is code and"
    if os.path.islink(path):
        raise UserError(f"{refusal} this is a link")
    with _open(path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            raise UserError(f"{refusal} this is not a file of yours")
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise UserError(f"{refusal} others can write to this one")
        if _summary(file, dump_id) is None:
            raise UserError(f"{refusal} this is not the one that was saved with the dump")
        file.seek(0)
        with open(copy, "wb") as target:
            shutil.copyfileobj(file, target)


def read_scripts(path: str) -> tuple[Origin | None, list[SavedScript]]:
    """A file that was cut off gives the scripts before the cut."""
    origin, scripts = None, []
    with open(path, "rb") as file, contextlib.suppress(ValueError, TypeError, OverflowError, MemoryError):
        file.seek(HEADER_BYTES)
        while (head := file.read(_RECORD_HEAD))[1:-1].isdigit():
            kind, length = head[:1], int(head[1:])
            if kind == _ORIGIN:
                origin = Origin(**json.loads(file.read(length)))
            elif kind == _SCRIPT:
                scripts.append(SavedScript(**json.loads(file.read(length))))
            else:
                file.seek(length, os.SEEK_CUR)
    return origin, scripts
