"""Remembers which dump has reached which destination.

The state is a hidden folder beside the dumps, with an empty file for each pair. `ID.DESTINATION.tried` is locked
while a dump is on its way, and renamed to `ID.DESTINATION` once it has arrived. A lock ends with its process, so an
uploader that is killed leaves nothing to repair.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from segvcatch.dump.model import Dump

FOLDER = ".segvcatch"
_TRIED = ".tried"
_MARK = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{12})(\.tried)?")
_LOCK_POLL_SECONDS = 0.02


def identity(dump: Dump) -> str:
    """The dump's id. It goes into paths and headers, so one that is malformed is replaced."""
    if re.fullmatch("[0-9a-f]{32}", dump.id):
        return dump.id
    return hashlib.sha256(ascii((dump.id, dump.time, dump.pid)).encode()).hexdigest()[:32]


def state_folder(dump_folder: str) -> str:
    return os.path.join(dump_folder, FOLDER)


@contextlib.contextmanager
def locked(path: str, deadline: float) -> Iterator[None]:
    """Hold the lock of the file at `path`, making it if need be. Raises TimeoutError if it is not free in time."""
    _make_state_folder(os.path.dirname(path))
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
    try:
        while not _try_lock(descriptor):
            if time.monotonic() >= deadline:
                raise TimeoutError
            time.sleep(_LOCK_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _make_state_folder(folder: str) -> None:
    """It gets the dump folder's mode, so that all who share the one can use the other."""
    dump_folder = os.path.dirname(folder) or os.curdir
    os.makedirs(dump_folder, mode=0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
        shutil.copymode(dump_folder, folder)


def _try_lock(descriptor: int) -> bool:
    """Where there are no locks, as on some clusters' file systems, the dump's id still makes a second copy harmless."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


class Delivery:
    """The state of one dump at one destination. It is kept in the first of `dump_folders` that can be written."""

    def __init__(self, dump_id: str, destination_key: str, dump_folders: Iterable[str]) -> None:
        self._marks = [os.path.join(state_folder(folder), f"{dump_id}.{destination_key}") for folder in dump_folders]
        self._claimed: str | None = None

    @property
    def is_done(self) -> bool:
        return any(map(os.path.exists, self._marks))

    @contextlib.contextmanager
    def claim(self, deadline: float) -> Iterator[None]:
        """Keep other uploaders off. Raises TimeoutError if one of them holds the dump until `deadline`."""
        with contextlib.ExitStack() as stack:
            for mark in self._marks:
                try:
                    stack.enter_context(locked(mark + _TRIED, deadline))
                except TimeoutError:
                    raise
                except OSError:
                    continue
                self._claimed = mark
                break
            yield

    def finish(self) -> bool:
        """Note that the dump has arrived, and say whether that could be done."""
        if self._claimed:
            with contextlib.suppress(OSError):
                os.replace(self._claimed + _TRIED, self._claimed)
        return self.is_done


@dataclass
class Ledger:
    """The state of all the dumps of a folder, as it was at one moment."""

    folder: str
    marks: dict[str, set[str]]  # by dump id: destinations' keys, with ".tried" where the dump has not arrived

    @classmethod
    def read(cls, dump_folder: str) -> Ledger:
        ledger = cls(state_folder(dump_folder), {})
        with contextlib.suppress(OSError):
            for name in os.listdir(ledger.folder):
                if match := _MARK.fullmatch(name):
                    ledger.marks.setdefault(match[1], set()).add(name[match.start(2) :])
        return ledger

    def is_delivered(self, dump_id: str, destination_keys: Iterable[str]) -> bool:
        """Whether the dump has reached these destinations or, if none is named, all that it was ever sent to."""
        marks = self.marks.get(dump_id, set())
        wanted = set(destination_keys) or {mark.removesuffix(_TRIED) for mark in marks}
        return bool(wanted) and wanted <= marks

    def forget(self, dump_id: str) -> None:
        for mark in self.marks.pop(dump_id, ()):
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self.folder, f"{dump_id}.{mark}"))
