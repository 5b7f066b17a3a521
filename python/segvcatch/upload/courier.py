"""Takes dumps to one destination: once each, trying again while that may help, and never past a deadline."""

from __future__ import annotations

import math
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from segvcatch._settings import Settings
from segvcatch.dump.model import Dump
from segvcatch.dump.privacy import for_sending, mask
from segvcatch.upload.destination import Destination, Parcel, SendError
from segvcatch.upload.state import Delivery, identity

T = TypeVar("T")

FIRST_BACK_OFF_SECONDS = 0.25
SILENCE_SECONDS = 20
# A dump that fails this way may itself be the cause, but several in a row mean that the destination is down.
_FAILURES_IN_A_ROW = 3


def outgoing(dump: Dump, settings: Settings) -> Dump:
    """The copy of a completed dump that every destination gets."""
    copy = for_sending(dump, settings.upload_memory)
    copy.id = identity(dump)
    return copy


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread that can be abandoned: no time-out bounds a name look-up, a dead mount or a trickle."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # the job used up the threads that it may have
        run()
    return future


@dataclass
class Outcome:
    failure: str | None = None
    was_there: bool = False  # it had been delivered before
    unrecorded: bool = False  # it arrived, but no state could be written, so it will be sent again


class Courier:
    """`patience` is the seconds that one dump may take, waiting included."""

    def __init__(self, destination: Destination, settings: Settings, attempts: int, patience: float) -> None:
        self.destination = destination
        self._settings, self._attempts, self._patience = settings, attempts, patience
        self._not_before = 0.0
        self._failures = 0
        self._gave_up: str | None = None  # why nothing more is tried

    def _delivery(self, path: str, dump_id: str) -> Delivery:
        folders = [os.path.dirname(os.path.abspath(path)), self._settings.dir]
        return Delivery(dump_id, self.destination.key, dict.fromkeys(folders))

    def foregone(self, path: str, dump_id: str) -> Outcome | None:
        """The outcome, if there is no need to try."""
        if self._delivery(path, dump_id).is_done:
            return Outcome(was_there=True)
        return Outcome(self._gave_up) if self._gave_up else None

    def deliver(self, path: str, copy: Dump) -> Outcome:
        """Send the dump at `path` unless it is there already. `copy` is from `outgoing`."""
        if outcome := self.foregone(path, copy.id):
            return outcome
        delivery = self._delivery(path, copy.id)
        deadline = time.monotonic() + self._patience
        parcel = self.destination.pack(copy)
        try:
            with delivery.claim(deadline):
                if not (was_there := delivery.is_done):
                    self._send(parcel, deadline)
                return Outcome(was_there=was_there, unrecorded=not delivery.finish())
        except TimeoutError:
            return Outcome("another uploader is still sending it")
        except SendError as error:
            return Outcome(str(error))

    def _send(self, parcel: Parcel, deadline: float) -> None:
        failure = SendError("there was no time to try", "passing")
        start = time.monotonic()
        for attempt in range(self._attempts):
            if (start := max(start, self._not_before)) >= deadline:
                break
            time.sleep(max(start - time.monotonic(), 0))
            try:
                pause = self._attempt(parcel, deadline)
            except SendError as error:
                failure, self._not_before = error, time.monotonic() + error.wait
                if error.scope != "passing":
                    break
                # The ranks of a job fail together, and must not all come back at once.
                start = time.monotonic() + FIRST_BACK_OFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            else:
                self._not_before, self._failures = time.monotonic() + pause, 0
                return
        raise self._note_failure(failure, deadline)

    def _attempt(self, parcel: Parcel, deadline: float) -> float:
        future = _in_background(partial(self.destination.send, parcel, min(SILENCE_SECONDS, self._patience)))
        if not wait([future], max(deadline - time.monotonic(), 0)).done:
            raise SendError("no answer in time", "passing")
        return future.result()

    def _note_failure(self, failure: SendError, deadline: float) -> SendError:
        now = time.monotonic()
        if self._not_before > now:
            failure = SendError(f"{failure}; it asks to wait {math.ceil(self._not_before - now)} s", failure.scope)
        self._failures += failure.scope == "passing"
        is_out_of_time = max(now, self._not_before) >= deadline
        if failure.scope == "destination" or self._failures >= _FAILURES_IN_A_ROW or is_out_of_time:
            self._gave_up = str(failure)
        return failure


def deliver_to_all(couriers: Sequence[Courier], path: str, copy: Dump) -> list[Outcome]:
    """All at once, so that a silent destination does not use up the time of another."""
    outcomes = []
    for future in [_in_background(partial(courier.deliver, path, copy)) for courier in couriers]:
        error = future.exception()
        outcomes.append(Outcome(mask(repr(error))) if error else future.result())
    return outcomes
