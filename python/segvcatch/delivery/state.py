"""Remembers which dump has reached which destination.

The state is a hidden folder beside the dumps, with an empty file for each pair. `ID.DESTINATION.tried` is locked
while a dump is on its way, and renamed to `ID.DESTINATION` once it has arrived. A lock ends with its process, so an
uploader that is killed leaves nothing to repair. `ID.DESTINATION.held` marks a dump that the destination is not meant
to get, as selection.py decides.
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

from segvcatch.format.model import Dump

FOLDER = ".segvcatch"
_TRIED, _HELD = ".tried", ".held"
_MARK = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{12})(\.tried|\.held)?")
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


@contextlib.contextmanager
def first_locked(paths: Iterable[str], deadline: float) -> Iterator[str | None]:
    """Like `locked`, for the first of `paths` that can be written. Gives that path, or None if there is none."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            try:
                stack.enter_context(locked(path, deadline))
            except TimeoutError:
                raise
            except OSError:
                continue
            yield path
            return
    yield None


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
        with first_locked((mark + _TRIED for mark in self._marks), deadline) as path:
            self._claimed = path and path.removesuffix(_TRIED)
            yield

    def hold_back(self) -> None:
        """Note that the dump is not waiting. A later upload may still decide to send it."""
        with contextlib.suppress(TimeoutError), self.claim(0):
            if self._claimed:
                with contextlib.suppress(OSError):
                    os.replace(self._claimed + _TRIED, self._claimed + _HELD)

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
    marks: dict[str, set[str]]  # by dump id: destinations' keys, with a suffix where the dump has not arrived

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
        marks, wanted = self._marks_and_keys(dump_id, destination_keys)
        return bool(wanted) and wanted <= marks

    def is_held_back(self, dump_id: str, destination_keys: Iterable[str]) -> bool:
        """Whether some of those destinations lack the dump, and none of them is meant to get it."""
        marks, wanted = self._marks_and_keys(dump_id, destination_keys)
        lacking = wanted - marks
        return bool(lacking) and all(key + _HELD in marks and key + _TRIED not in marks for key in lacking)

    def _marks_and_keys(self, dump_id: str, destination_keys: Iterable[str]) -> tuple[set[str], set[str]]:
        marks = self.marks.get(dump_id, set())
        return marks, set(destination_keys) or {mark.partition(".")[0] for mark in marks}

    def forget(self, dump_id: str) -> None:
        for mark in self.marks.pop(dump_id, ()):
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self.folder, f"{dump_id}.{mark}"))
