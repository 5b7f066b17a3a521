"""Sends payloads to one place, trying again while that may help, and never past a deadline."""

from __future__ import annotations

import math
import random
import time
from functools import partial

from segvcatch.delivery.destination import Payload, Send, SendError
from segvcatch.net import background

FIRST_BACK_OFF_SECONDS = 0.25
SOCKET_TIMEOUT_SECONDS = 20
# A payload that fails this way may itself be the cause, but several in a row mean that the place is down.
_FAILURES_IN_A_ROW = 3


class Sender:
    def __init__(self, send: Send, attempts: int) -> None:
        self._send, self._attempts = send, attempts
        self._not_before = 0.0
        self._failures = 0
        self.gave_up: str | None = None  # why nothing more is worth trying

    def send(self, payload: Payload, deadline: float) -> None:
        """Raises SendError if it did not arrive."""
        failure = SendError("there was no time to try", "transient")
        start = time.monotonic()
        for attempt in range(self._attempts):
            if (start := max(start, self._not_before)) >= deadline:
                break
            time.sleep(max(start - time.monotonic(), 0))
            try:
                pause = self._attempt(payload, deadline)
            except SendError as error:
                failure, self._not_before = error, time.monotonic() + error.wait
                if error.scope != "transient":
                    break
                # The ranks of a job fail together, and must not all come back at once.
                start = time.monotonic() + FIRST_BACK_OFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            else:
                self._not_before, self._failures = time.monotonic() + pause, 0
                return
        raise self._note_failure(failure, deadline)

    def _attempt(self, payload: Payload, deadline: float) -> float:
        try:
            return background.call_within(
                deadline - time.monotonic(), partial(self._send, payload, SOCKET_TIMEOUT_SECONDS)
            )
        except TimeoutError:
            raise SendError("no answer in time", "transient") from None

    def _note_failure(self, failure: SendError, deadline: float) -> SendError:
        now = time.monotonic()
        if self._not_before > now:
            failure = SendError(f"{failure}; it asks to wait {math.ceil(self._not_before - now)} s", failure.scope)
        self._failures += failure.scope == "transient"
        is_out_of_time = max(now, self._not_before) >= deadline
        if failure.scope == "destination" or self._failures >= _FAILURES_IN_A_ROW or is_out_of_time:
            self.gave_up = str(failure)
        return failure
