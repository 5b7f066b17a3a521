"""The file that asks the watched processes of a dump folder for a snapshot. It holds one request at a time."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable

from segvcatch.format.file_names import REQUEST
from segvcatch.store.sharing import READABLE, is_shared

# Whoever asks touches the file while they wait. One that is not touched for this long was left by a killed command.
_ABANDONED_SECONDS = 3


class Request:
    """Asks these pids, or all processes if there are none. Call `post` again and again until the answers are in."""

    def __init__(self, folder: str, request_id: str, pids: Iterable[int]) -> None:
        self.path = os.path.join(folder, REQUEST)
        self._line = " ".join([request_id, *map(str, pids)]).encode() + b"\n"
        self._other: tuple[bytes, int] | None = None
        self._other_since = 0.0

    def post(self) -> bool:
        """Put up the request, or keep it up. False while another's is there. Raises OSError if it cannot be written."""
        found = self._read()
        if found and found[0] == self._line:
            with contextlib.suppress(OSError):  # a mounted bucket may have no times to set
                os.utime(self.path)
            return True
        if found:
            if found != self._other:
                self._other, self._other_since = found, time.monotonic()
            if time.monotonic() - self._other_since < _ABANDONED_SECONDS:
                return False
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        try:
            file = open(self.path, "xb")  # noqa: SIM115
        except FileExistsError:
            return False
        try:
            with file:
                with contextlib.suppress(OSError):  # the job may be another user's; some file systems have no modes
                    os.fchmod(file.fileno(), READABLE if is_shared(os.path.dirname(self.path)) else 0o644)
                file.write(self._line)
        except OSError:
            os.unlink(self.path)
            raise
        return True

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            if (found := self._read()) and found[0] == self._line:
                os.unlink(self.path)

    def _read(self) -> tuple[bytes, int] | None:
        try:
            with open(self.path, "rb") as file:
                return file.read(len(self._line) + 1), os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            return None
