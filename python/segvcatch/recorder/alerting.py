"""Decides when a worker tells the webhook of this host's hangs, and of their end."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from segvcatch.privacy.secret_names import WEBHOOK_VARIABLE
from segvcatch.recorder.dumps import Dumps, KeptDump
from segvcatch.recorder.journal import Journal
from segvcatch.recorder.processes import Processes
from segvcatch.recorder.workers import Environment, Lane, Task

_PEER_SECONDS = 5  # for the other ranks' dumps, among which is the culprit's
# Hosts look one after another, so that mostly the first alone reads the journals, and even if the folder has no locks.
_TURN_SECONDS, _MOST_TURNS = 4, 8
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 300
_TASK_SECONDS = 120


class Alerts:
    def __init__(
        self, processes: Processes, dumps: Dumps, journal: Journal, lane: Lane, note: Callable[[str], None]
    ) -> None:
        self._processes, self._dumps, self._journal, self._lane, self._note = processes, dumps, journal, lane, note
        self._environment: Environment | None = None  # a process's, if that names the webhook
        self._due = self._since = math.inf  # the second is when the news came that has not been settled
        self._pause = _FIRST_PAUSE_SECONDS
        self._has_failed = False

    @property
    def is_idle(self) -> bool:
        return self._lane.is_idle and not self._is_due(time.monotonic())

    def request(self, dump: KeptDump) -> None:
        """The journal has news of this dump."""
        if dump.environment and dump.environment.get(WEBHOOK_VARIABLE.encode()):
            self._environment = dump.environment
        if dump.kind == "hang" and (self._environment or os.getenv(WEBHOOK_VARIABLE)):
            now = time.monotonic()
            self._due = min(self._due, now + self._turn() * _TURN_SECONDS)
            self._since = now if self._pause > _PEER_SECONDS else min(self._since, now)
            self._pause, self._has_failed = _FIRST_PAUSE_SECONDS, False

    def _turn(self) -> int:
        ranks = [one.identity.job.rank or 0 for one in self._processes if one.job_key and one.identity]
        return min(min(ranks) // len(ranks), _MOST_TURNS) if ranks else 0

    def _is_due(self, now: float) -> bool:
        """The recorder's end waits for no turn, nor for a webhook that is down."""
        return self._due < math.inf and not self._has_failed if self._journal.is_closed else now >= self._due

    def run_if_due(self, now: float) -> float:
        """Returns the seconds until it should be asked again."""
        if not (self._is_due(now) and self._lane.is_idle and self._journal.is_current):
            return self._due - now if now < self._due else math.inf
        self._due = math.inf
        if path := self._journal.path:
            hangs = [one for one in self._dumps.kept if one.kind == "hang" and one.process.identity]
            hung, resumed = ([_key(one) for one in hangs if one.is_resumed == state] for state in (False, True))
            is_last = self._journal.is_closed
            may_wait = not is_last and now < self._since + _PEER_SECONDS
            work = partial(_alert, path, self._journal.run, self._journal.started, hung, resumed, may_wait)
            self._lane.add(Task(work, partial(self._done, may_wait, is_last), self._environment, _TASK_SECONDS))
        return math.inf

    def _done(self, may_wait: bool, is_last: bool, outcome: tuple[bool, list[str]] | None) -> None:
        is_settled, problems = outcome or (False, ["the alert of a hang could not be made"])
        for problem in problems:
            self._note(problem)
        self._has_failed = bool(problems)
        if not (is_settled or is_last):
            self._due = min(self._due, time.monotonic() + self._pause)
            self._pause = self._pause if may_wait else min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        elif self._due == math.inf:
            self._since = math.inf


def _key(dump: KeptDump) -> tuple[str, int]:
    assert dump.process.identity
    return dump.id, dump.process.identity.pid


def _alert(*arguments: Any) -> tuple[bool, list[str]]:
    """The recorder itself loads none of what a verdict needs."""
    from segvcatch.supervisor.hang_alert import alert

    is_settled, problems = alert(*arguments)
    return is_settled, problems
