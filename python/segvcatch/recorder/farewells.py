"""Tells an ending process, or the supervisor, when it may go: a container ends with it, and the recorder with that."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from segvcatch.delivery import kubernetes
from segvcatch.format.variables import TORCHRUN_ERROR_FILE
from segvcatch.recorder.dumps import KeptDump
from segvcatch.recorder.finishing import NAMING_SECONDS
from segvcatch.recorder.packets import Connection
from segvcatch.recorder.processes import Process
from segvcatch.recorder.run import Run
from segvcatch.reporter import UPLOAD_SECONDS


class _Waiter(NamedTuple):
    connection: Connection
    is_ready: Callable[[], bool]
    answer: Callable[[], object]


class Farewells:
    """Nobody is kept waiting for a folder that is slow."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._waiters: list[_Waiter] = []

    @property
    def waiting(self) -> list[Connection]:
        return [one.connection for one in self._waiters]

    def answer_those_ready(self) -> None:
        while ready := next((one for one in self._waiters if not one.connection.is_open or one.is_ready()), None):
            self._waiters.remove(ready)
            ready.answer()

    def add_process(self, process: Process, connection: Connection, may_end_recorder: bool) -> None:
        run = self._run
        dumps = [one for one in run.dumps.of(process) if one.kind in ("exception", "terminated")]
        if process.role == "child" and not dumps:
            connection.send("done")
            return
        has_failed = bool(process.end and process.end.get("status") != 0)
        awaits_upload = may_end_recorder and has_failed and run.deliveries.has_destination
        notices = list(filter(_is_read_by_launcher, dumps))
        if awaits_upload or notices:
            connection.send(f"hold {1000 * (UPLOAD_SECONDS if awaits_upload else NAMING_SECONDS + 1)}")
        run.journal.hurry()

        def is_ready() -> bool:
            is_stored = all(one.is_saved for one in dumps) and run.journal.is_current
            is_told = all(one.is_finished for one in notices)
            return run.storage.is_slow or (is_stored and is_told and (not awaits_upload or self._is_all_sent()))

        self._waiters.append(_Waiter(connection, is_ready, partial(connection.send, "done")))

    def add_supervisor(self, supervisor: Connection, has_failed: bool) -> None:
        """It hears first where the evidence is, and then that it has been sent."""
        run = self._run
        run.journal.hurry()

        def is_stored() -> bool:
            is_reported = not any(one.is_crashing for one in run.processes.by_token.values())
            is_whole = is_reported and run.dumps.are_finished and run.journal.is_current
            return is_whole or (run.storage.is_slow and not has_failed)

        def say_stored() -> None:
            supervisor.send(f"stored {int(run.storage.is_hung)}", run.journal.path or "")
            self._waiters.append(_Waiter(supervisor, lambda: self._is_all_sent() or run.storage.is_slow, say_sent))

        def say_sent() -> None:
            supervisor.send(f"sent {int(run.journal.is_closed and run.storage.is_idle)}")  # whether it now exits

        self._waiters.append(_Waiter(supervisor, is_stored, say_stored))

    def _is_all_sent(self) -> bool:
        return self._run.dumps.are_finished and self._run.journal.is_current and self._run.has_sent_all


def _is_read_by_launcher(dump: KeptDump) -> bool:
    """torchrun and Kubernetes look for a failure's summary as soon as the process has gone."""
    environment = dump.environment or {}
    has_log = os.path.isfile(environment.get(kubernetes.VARIABLE.encode()) or kubernetes.DEFAULT_PATH)
    return has_log or (dump.kind == "exception" and bool(environment.get(TORCHRUN_ERROR_FILE.encode())))
