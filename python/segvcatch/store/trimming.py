"""Keeps `segvcatch.snapshot()` in a loop from filling the disk.

No reporter follows a snapshot, so this runs in the job's own process. It imports little, and reads no dump whole.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import time

from segvcatch.format.file_names import HEAD_BYTES, is_dump_name
from segvcatch.store.folder import own_files

_WAIT_SECONDS = 0.5  # after which the caller goes on, and the work continues in the background
_RECOUNT_SECONDS = 5  # other processes fill the folder too
_TARGET_SHARE = 0.9  # of the limits, so that a full folder is not listed again for every snapshot


class _Trimmer:
    def __init__(self, folder: str, max_dumps: int, max_bytes: int) -> None:
        self._folder, self._max_dumps, self._max_bytes = folder, max_dumps, max_bytes
        self._busy = _thread.allocate_lock()
        self._room = 0  # for how many more snapshots, at the last count
        self._recount_at = 0.0

    def note(self, name: str) -> None:
        self._room -= 1
        if (self._room >= 0 and time.monotonic() < self._recount_at) or not self._busy.acquire(blocking=False):
            return
        try:
            _thread.start_new_thread(self._run, (name,))  # a file server that is gone blocks whoever asks it
        except RuntimeError:
            self._busy.release()
        if self._busy.acquire(timeout=_WAIT_SECONDS):
            self._busy.release()

    def _run(self, latest: str) -> None:
        with contextlib.suppress(Exception):
            self._trim(latest)
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        self._busy.release()

    def _trim(self, latest: str) -> None:
        files = own_files(self._folder)
        dumps, size = len(files), sum(status.st_size for status in files.values())
        if dumps > self._max_dumps or size > self._max_bytes:
            for name in sorted(files, key=lambda name: files[name].st_mtime_ns):
                if dumps - 1 < self._max_dumps * _TARGET_SHARE and size <= self._max_bytes * _TARGET_SHARE:
                    break
                if files[name].st_mtime_ns <= files[latest].st_mtime_ns and name != latest and self._remove(name):
                    dumps, size = dumps - 1, size - files[name].st_size
        self._room = min(self._max_dumps - dumps, (self._max_bytes - size) // max(files[latest].st_size, 1))

    def _remove(self, name: str) -> bool:
        """An answer to `segvcatch snapshot` stays, since it may be all that shows a hang."""
        if not is_dump_name(name):
            return False
        path = os.path.join(self._folder, name)
        with contextlib.suppress(FileNotFoundError):  # another process was first
            with open(path, "rb") as file:
                head = file.read(HEAD_BYTES)
            if b'"kind":"snapshot"' not in head or b'"request":' in head:
                return False
            os.unlink(path)
        return True


_trimmers: dict[tuple[int, str, int, int], _Trimmer] = {}


def trim_snapshots(path: str, max_dumps: int, max_bytes: int) -> None:
    """Remove the oldest snapshots beside the new one at `path`, if their folder is over its limits. It never raises."""
    with contextlib.suppress(Exception):
        folder, name = os.path.split(path)
        key = os.getpid(), folder, max_dumps, max_bytes  # a forked child must not inherit a lock that is held
        _trimmers.setdefault(key, _Trimmer(*key[1:])).note(name)
