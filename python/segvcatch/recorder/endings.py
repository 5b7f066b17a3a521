"""Ends this host's watched processes when `segvcatch run --end-after`, on any host, asks for that."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

from segvcatch.recorder.hangs import Hangs
from segvcatch.recorder.loop import Loop
from segvcatch.recorder.processes import Processes
from segvcatch.supervisor.end_request import read_request
from segvcatch.supervisor.ending import PAUSE_SECONDS, Ending

_SECONDS_BETWEEN_IDLE_LOOKS = 10  # a bucket charges for each
_MOST_GRACE_SECONDS = 3600


class Endings:
    def __init__(self, run: str, processes: Processes, loop: Loop, hangs: Callable[[], Hangs]) -> None:
        self._run, self._processes, self._loop, self._hangs = run, processes, loop, hangs
        self._seen: dict[str, tuple[float, object]] = {}  # by folder: when it was last looked at, and its request then
        self._ending: Ending | None = None
        self._next_step = 0.0

    @property
    def is_under_way(self) -> bool:
        return self._ending is not None

    def look(self, folder: str) -> None:
        """For that folder's thread. A request that is there at the first look is for an earlier run of this name."""
        now, last = time.monotonic(), self._seen.get(folder)
        if last and not self._hangs().has_stalled and now < last[0] + _SECONDS_BETWEEN_IDLE_LOOKS:
            return
        request = read_request(folder, self._run)
        self._seen[folder] = now, request or (last and last[1])
        if last and request and request != last[1]:
            self._loop.post(partial(self._begin, min(request[0], _MOST_GRACE_SECONDS)))

    def _begin(self, grace: int) -> None:
        if self._hangs().is_ending:
            return
        self._hangs().is_ending = True
        leaders = [one for one in self._processes if one.local_pid and self._processes.leader_of(one) is one]
        # A rank must have our signal before it gets its launcher's, which would say nothing of the reason.
        pids = [one.local_pid for one in sorted(leaders, key=lambda one: -len(one.ancestor_keys))]
        self._ending = Ending(pids, pids, pids, grace)

    def advance(self) -> float:
        """Returns the seconds until it should be called again."""
        if self._ending and (now := time.monotonic()) >= self._next_step:
            self._ending, self._next_step = None if self._ending.advance() else self._ending, now + PAUSE_SECONDS
        return PAUSE_SECONDS if self._ending else math.inf
