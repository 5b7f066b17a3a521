"""Has workers upload what the journal has gained, and prune the dump folder."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from functools import partial

from segvcatch import _settings
from segvcatch.recorder.journal import Journal
from segvcatch.recorder.storage import Storage
from segvcatch.recorder.workers import Environment, Lane, Task
from segvcatch.reporter import PRUNE_SECONDS, UPLOAD_SECONDS

_RETRY_SECONDS = 10
_SECONDS_BETWEEN_PRUNINGS = 60


class Deliveries:
    def __init__(self, storage: Storage, journal: Journal, lane: Lane, note: Callable[[str], None]) -> None:
        self._storage, self._journal, self._lane, self._note = storage, journal, lane, note
        self._environment: Environment | None = None  # a process's, with its settings
        self._due = math.inf
        self._next_pruning = 0.0

    @property
    def is_idle(self) -> bool:
        return self._lane.is_idle and self._due > time.monotonic()

    @property
    def has_destination(self) -> bool:
        return _has_destination(self._environment or os.environb)

    def use(self, environment: Environment | None) -> None:
        """A process that names no destination does not take away another's."""
        if environment and (_has_destination(environment) or not self.has_destination):
            self._environment = environment

    def request(self) -> None:
        self._due = 0

    def run_if_due(self, now: float) -> float:
        """Returns the seconds until it should be asked again."""
        if now < self._due or not (self._lane.is_idle and self._journal.is_current):
            return self._due - now if now < self._due else math.inf
        self._due = math.inf
        is_last = self._journal.is_closed
        prunes = (is_last or now >= self._next_pruning) and not self._storage.is_hung
        if (path := self._journal.path) and (prunes or self.has_destination):
            self._next_pruning = now + _SECONDS_BETWEEN_PRUNINGS if prunes else self._next_pruning
            work = partial(_deliver, path, is_last, prunes)
            self._lane.add(Task(work, self._done, self._environment, UPLOAD_SECONDS + 2 * PRUNE_SECONDS))
        return math.inf

    def _done(self, result: tuple[list[str], bool] | None) -> None:
        notes, is_pending = result or (["an upload did not finish; `segvcatch upload` tries again"], False)
        for note in notes if result or self.has_destination else ():
            self._note(note)
        if is_pending and not self._journal.is_closed:
            self._due = min(self._due, time.monotonic() + _RETRY_SECONDS)


def _has_destination(environment: Environment) -> bool:
    names = (_settings.PREFIX + name.upper() for name in _settings.DESTINATION_SETTINGS)
    return any(environment.get(name.encode()) for name in names)


def _deliver(path: str, is_last: bool, prunes: bool) -> tuple[list[str], bool]:
    from segvcatch.store.folder import may_be_over

    settings, _ = _settings.from_environment()
    notes, is_pending = [], False
    if settings.has_destination and settings.report:
        from segvcatch.delivery.run_delivery import deliver_run

        delivered = deliver_run(path, settings, time.monotonic() + UPLOAD_SECONDS, is_last)
        notes, is_pending = delivered.notes, delivered.pending
    if prunes and may_be_over(folder := os.path.dirname(path), settings.max_dumps, settings.max_bytes):
        from segvcatch.delivery.pruning import prune

        prune(folder, settings, time.monotonic() + PRUNE_SECONDS, keep=[path])
    return notes, is_pending
