"""Looks for a request for a snapshot. It travels through the dump folder, so it reaches every host that shares that."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from segvcatch.format.file_names import REQUEST

_LOOKS_BETWEEN_LISTINGS = 4  # a bucket charges for each listing
_MAX_BYTES = 1 << 20


class Requests:
    """`on_request` gets the id, and the pids that are meant, or none for all."""

    def __init__(self, on_request: Callable[[str, set[int]], object]) -> None:
        self._on_request = on_request
        self._last: bytes | None = None  # until the first look, whose request is an old one
        self._stale_looks = 0

    def look(self, folder: str) -> None:
        """Opening the file, unlike looking at its time, makes an NFS client ask the server."""
        words: list[bytes] = []
        is_absent = False
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(os.path.join(folder, REQUEST), flags), "rb", buffering=0) as file:
                words = (file.read(_MAX_BYTES) or b"").split()
        except OSError as error:
            is_absent = isinstance(error, (FileNotFoundError, NotADirectoryError))
        last, self._last = self._last, words[0] if words else self._last or b""
        if last is not None and last != self._last and self._last.isalnum():
            self._on_request(self._last[:32].decode(), {int(word[:10]) for word in words[1:] if word.isdigit()})
        # gcsfuse gives the file that it last saw under a name, for a minute or for ever. A listing renews that.
        self._stale_looks = self._stale_looks + 1 if last == self._last and not is_absent else 0
        if self._stale_looks and self._stale_looks % _LOOKS_BETWEEN_LISTINGS == 0 and _is_fuse(folder):
            os.listdir(folder)


def _is_fuse(folder: str) -> bool:
    device = os.stat(folder).st_dev
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        wanted = b"%d:%d" % (os.major(device), os.minor(device))
        return any(line.split()[2] == wanted and b" - fuse" in line for line in mounts)
    return False
