"""Remembers which dump has reached which destination.

The state is a hidden folder beside the dumps, with empty files named `ID.DESTINATION` and a suffix. They are only ever
created and removed, since a mounted bucket may allow nothing else. `.tried` is locked while a dump is on its way. A
lock ends with its process, so an uploader that is killed leaves nothing to repair. A journal's suffix is a digest of
the news that it had when it was sent.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from segvcatch.format.digests import digest
from segvcatch.format.model import Dump
from segvcatch.store.sharing import WRITABLE, is_shared, make_folders, share, share_folder
from segvcatch.store.writing import remove_file

FOLDER = ".segvcatch"
DELIVERED, TRIED = "", ".tried"
HELD = ".held"  # the destination is not meant to get the dump, as selection.py decides
REJECTED = ".rejected"  # the destination refused it, and forbids another try
RESUMED = ".resumed"  # the destination has also heard that the hang is over
_MARK = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{12})(\.tried|\.held|\.rejected|\.resumed|\.[0-9a-f]{8})?")
_LOCK_POLL_SECONDS = 0.02


def identity(dump: Dump) -> str:
    """The dump's id. It goes into paths and headers, so one that is malformed is replaced."""
    if re.fullmatch("[0-9a-f]{32}", dump.id):
        return dump.id
    return digest((dump.id, dump.time, dump.pid))


def state_folder(dump_folder: str) -> str:
    return os.path.join(dump_folder, FOLDER)


def own_state_file(dump_folder: str, name: str) -> str:
    """The path of a file that each user of a shared folder has for themselves."""
    return os.path.join(state_folder(dump_folder), f"{name}.{os.geteuid()}" if is_shared(dump_folder) else name)


@contextlib.contextmanager
def locked(paths: Iterable[str], deadline: float) -> Iterator[None]:
    """Lock the first of `paths` that can be written, if any. Raises TimeoutError if it is not free in time."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            try:
                stack.callback(os.close, descriptor := _open(path))
            except OSError:
                continue
            while not _try_lock(descriptor):
                if time.monotonic() >= deadline:
                    raise TimeoutError
                time.sleep(_LOCK_POLL_SECONDS)
            break
        yield


def make_state_folder(dump_folder: str) -> None:
    """It gets the dump folder's mode, so that all who use that can use both."""
    folder = state_folder(dump_folder)
    make_folders(dump_folder)
    with contextlib.suppress(OSError):
        os.mkdir(folder, 0o700)
        if not is_shared(dump_folder):
            shutil.copymode(dump_folder, folder)
    share_folder(folder)  # it may be older than the sharing


def _open(path: str) -> int:
    make_state_folder(os.path.dirname(os.path.dirname(path)) or os.curdir)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
    share(descriptor, path, WRITABLE)  # NFS locks only a file that is open for writing
    return descriptor


def write_first(paths: Iterable[str], data: bytes = b"") -> bool:
    """Make the first of these new files that can be made. Returns whether there was one."""
    for path in paths:
        with contextlib.suppress(OSError):
            with open(_open(path), "wb") as file:
                file.write(data)
            return True
    return False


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

    def has(self, suffix: str) -> bool:
        return any(os.path.exists(mark + suffix) for mark in self._marks)

    def claim(self, deadline: float) -> contextlib.AbstractContextManager[None]:
        """Keep other uploaders off. Raises TimeoutError if one of them holds the dump until `deadline`."""
        return locked((mark + TRIED for mark in self._marks), deadline)

    def note(self, suffix: str) -> bool:
        """Note that the dump is no longer waiting, and say whether that could be done."""
        if not (self.has(suffix) or write_first(mark + suffix for mark in self._marks)):
            return False
        for mark in self._marks:
            remove_file(mark + TRIED)
        return True

    def marks(self) -> list[str]:
        """The paths of those that have a suffix."""
        return [path for mark in self._marks for path in glob.glob(f"{glob.escape(mark)}.*")]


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
        return bool(lacking) and all(key + HELD in marks and key + TRIED not in marks for key in lacking)

    def is_rejected(self, dump_id: str, destination_keys: Iterable[str]) -> bool:
        """Whether one of those destinations has refused the dump for good, and it waits for no other."""
        marks, wanted = self._marks_and_keys(dump_id, destination_keys)
        others = {key for key in wanted if key + REJECTED not in marks}
        return others != wanted and (others <= marks or self.is_held_back(dump_id, others))

    def _marks_and_keys(self, dump_id: str, destination_keys: Iterable[str]) -> tuple[set[str], set[str]]:
        marks = self.marks.get(dump_id, set())
        return marks, set(destination_keys) or {mark.partition(".")[0] for mark in marks}

    def forget(self, dump_id: str) -> None:
        for mark in self.marks.pop(dump_id, ()):
            remove_file(os.path.join(self.folder, f"{dump_id}.{mark}"))
