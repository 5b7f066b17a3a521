"""Whether a job's ranks on other hosts are at work, by the beats of their journals."""

from __future__ import annotations

import json
import math
import os
import time

from segvcatch.format.file_names import JOURNAL_SUFFIX
from segvcatch.format.journal import PERIOD_SECONDS
from segvcatch.store.sharing import is_colleagues

_TAIL_BYTES = 4096


class Peers:
    """For the dump folder's thread."""

    def __init__(self, own_name: str) -> None:
        self._over = {own_name}
        self._beats: dict[str, tuple[bytes, float]] = {}  # by name: the last line, and when it was first seen here
        self._last_mover = ""

    def stalled_for(self, folder: str, job: str, limit: float) -> float:
        """The seconds since one of them moved. It stops at the first that did so within `limit`."""
        names = {name for name in os.listdir(folder) if name.endswith(JOURNAL_SUFFIX)} - self._over
        least = math.inf
        for name in sorted(names, key=lambda name: name != self._last_mover):
            try:
                least = min(least, self._stall_in(folder, name, job))
            except (OSError, ValueError, LookupError, TypeError):  # it is being written, or is another user's
                continue
            if least < limit:
                self._last_mover = name
                break
        return least

    def _stall_in(self, folder: str, name: str, job: str) -> float:
        with open(os.open(file_path := os.path.join(folder, name), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if is_colleagues(file_path):  # their job may well have the same name
                self._over.add(name)
                return math.inf
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            line = file.read(_TAIL_BYTES).splitlines()[-1]
        beat, now = json.loads(line), time.monotonic()
        if beat["entry"] == "close":
            self._over.add(name)
        if self._beats.get(name, (b"",))[0] != line:
            self._beats[name] = line, now
        # A journal that has stopped says nothing of the time since. No host's clock comes into it.
        silence = max(now - self._beats[name][1] - 2 * PERIOD_SECONDS, 0)
        return float(beat["stalled_ms"][job]) / 1000 + silence
