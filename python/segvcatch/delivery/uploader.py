"""Sends dumps to one destination, once each."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, SendError
from segvcatch.delivery.retrying import Sender
from segvcatch.delivery.state import DELIVERED, HELD, REJECTED, Delivery, identity
from segvcatch.format.model import Dump
from segvcatch.net import background
from segvcatch.privacy.sending import for_sending, mask

if TYPE_CHECKING:
    from segvcatch.delivery.selection import Candidate


def copy_to_send(dump: Dump, settings: Settings) -> Dump:
    """The copy of a completed dump that every destination gets."""
    copy = for_sending(dump, settings.upload_memory)
    copy.id = identity(dump)
    return copy


@dataclass
class Outcome:
    state: Literal["sent", "already there", "waiting", "held back", "rejected"]
    reason: str | None = None  # why this attempt failed
    unrecorded: bool = False  # it arrived, but no state could be written, so it will be sent again

    @property
    def failure(self) -> str | None:
        """The reason, and what becomes of the dump."""
        after = "it is not sent again" if self.state == "rejected" else "`segvcatch upload` tries again"
        return self.reason and f"{self.reason}; {after}"


class Uploader:
    """`timeout` is the seconds that one dump may take, waiting included."""

    def __init__(self, destination: Destination, settings: Settings, attempts: int, timeout: float) -> None:
        self.destination = destination
        self._settings, self._timeout = settings, timeout
        self._sender = Sender(destination.send, attempts)
        self._held_back: set[str] = set()

    def _delivery(self, path: str, dump_id: str) -> Delivery:
        folders = [os.path.dirname(os.path.abspath(path)), self._settings.dir]
        return Delivery(dump_id, self.destination.key, dict.fromkeys(folders))

    def select(self, candidates: Iterable[Candidate], *, remember: bool = True) -> None:
        """Hold back those that an issue tracker is not to get. The earlier ones are preferred."""
        from segvcatch.delivery.selection import Selection

        selection = Selection(self.destination.key, remember)
        for candidate in candidates:
            delivery = self._delivery(candidate.failure.path, candidate.id)
            if not (selection.takes(candidate) or delivery.has(DELIVERED)):
                self._held_back.add(candidate.id)
                if remember:
                    delivery.note(HELD)

    def known_outcome(self, path: str, dump_id: str) -> Outcome | None:
        """The outcome, if there is no need to try."""
        delivery = self._delivery(path, dump_id)
        if delivery.has(DELIVERED):
            return Outcome("already there")
        if delivery.has(REJECTED):
            return Outcome("rejected")
        if dump_id in self._held_back:
            return Outcome("held back")
        return Outcome("waiting", self._sender.gave_up) if self._sender.gave_up else None

    def deliver(self, path: str, copy: Dump) -> Outcome:
        """Send the dump at `path` unless it is there already. `copy` is from `copy_to_send`."""
        if outcome := self.known_outcome(path, copy.id):
            return outcome
        delivery = self._delivery(path, copy.id)
        if not self.destination.takes(copy):
            delivery.note(HELD)
            return Outcome("held back")
        deadline = time.monotonic() + self._timeout
        payload = self.destination.pack(copy)
        try:
            with delivery.claim(deadline):
                if outcome := self.known_outcome(path, copy.id):  # another uploader was first
                    if outcome.state == "already there":
                        delivery.note(DELIVERED)
                    return outcome
                try:
                    self._sender.send(payload, deadline)
                except SendError as error:
                    is_rejected = error.scope == "rejected" and delivery.note(REJECTED)
                    return Outcome("rejected" if is_rejected else "waiting", str(error))
                return Outcome("sent", unrecorded=not delivery.note(DELIVERED))
        except TimeoutError:
            return Outcome("waiting", "another uploader is still sending it")


def deliver_to_all(uploaders: Sequence[Uploader], path: str, copy: Dump) -> list[Outcome]:
    """All at once, so that a silent destination does not use up the time of another."""
    outcomes = []
    for future in [background.start(partial(uploader.deliver, path, copy)) for uploader in uploaders]:
        error = future.exception()
        outcomes.append(Outcome("waiting", mask(repr(error))) if error else future.result())
    return outcomes
