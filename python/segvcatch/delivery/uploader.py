"""Sends dumps to one destination, once each."""

from __future__ import annotations

import math
import os
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, SendError
from segvcatch.delivery.retrying import Sender
from segvcatch.delivery.state import DELIVERED, HELD, REJECTED, RESUMED, TRIED, Delivery, identity
from segvcatch.format.model import Dump
from segvcatch.net import background
from segvcatch.privacy.sending import for_sending, mask
from segvcatch.store import bucket
from segvcatch.store.writing import remove_file

if TYPE_CHECKING:
    from segvcatch.delivery.selection import Candidate
    from segvcatch.store.journals import Journal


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
    may_pass: bool = False  # another attempt may succeed, with no change by the user

    @property
    def failure(self) -> str | None:
        """The reason, and what becomes of the dump."""
        after = "it is not sent again" if self.state == "rejected" else "`segvcatch upload` tries again"
        return self.reason and f"{self.reason}; {after}"


class Uploader:
    """`timeout` is the seconds that one dump may take, waiting included. Nothing goes on past `deadline`."""

    def __init__(
        self, destination: Destination, settings: Settings, attempts: int, timeout: float, deadline: float = math.inf
    ) -> None:
        self.destination = destination
        self._settings, self._timeout, self._deadline = settings, timeout, deadline
        self._sender = Sender(destination.send, attempts)
        self._held_back: set[str] = set()

    def _delivery(self, path: str, dump_id: str) -> Delivery:
        folders = [] if bucket.is_url(path) else [os.path.dirname(os.path.abspath(path))]
        return Delivery(dump_id, self.destination.key, dict.fromkeys([*folders, self._settings.dir]))

    def select(self, candidates: Iterable[Candidate], *, remember: bool = True) -> None:
        """Hold back those that an issue tracker is not to get. The earlier ones are preferred."""
        from segvcatch.delivery.selection import Selection

        selection = Selection(self.destination.key, remember)
        for candidate in candidates:
            if not selection.takes(candidate):
                self.hold_back(candidate.failure.path, candidate.id, remember=remember)

    def hold_back(self, path: str, dump_id: str, *, remember: bool = True) -> None:
        """Unless it has been sent."""
        if not (delivery := self._delivery(path, dump_id)).has(DELIVERED):
            self._held_back.add(dump_id)
            if remember:
                delivery.note(HELD)

    def was_held_back(self, path: str, dump_id: str) -> bool:
        delivery = self._delivery(path, dump_id)
        return delivery.has(HELD) and not (delivery.has(DELIVERED) or delivery.has(TRIED))

    def takes(self, path: str, dump: Dump) -> bool:
        """Whoever has heard of a hang hears of its end."""
        is_retraction = dump.event.resumed and self._delivery(path, identity(dump)).has(DELIVERED)
        return is_retraction or self.destination.takes(dump)

    def known_outcome(self, path: str, dump: Dump) -> Outcome | None:
        """The outcome, if there is no need to try."""
        delivery = self._delivery(path, identity(dump))
        if delivery.has(RESUMED if dump.event.resumed else DELIVERED):
            return Outcome("already there")
        if delivery.has(REJECTED):
            return Outcome("rejected")
        if identity(dump) in self._held_back:
            return Outcome("held back")
        return Outcome("waiting", self._sender.gave_up) if self._sender.gave_up else None

    def deliver(self, path: str, copy: Dump) -> Outcome:
        """Send the dump at `path` unless it is there already. `copy` is from `copy_to_send`."""
        if outcome := self.known_outcome(path, copy):
            return outcome
        delivery = self._delivery(path, copy.id)
        if not self.takes(path, copy):
            delivery.note(HELD)
            return Outcome("held back")
        deadline = min(time.monotonic() + self._timeout, self._deadline)
        payload = self.destination.pack(copy)
        try:
            with delivery.claim(deadline):
                if outcome := self.known_outcome(path, copy):  # another uploader was first
                    if outcome.state == "already there":
                        delivery.note(DELIVERED)
                    return outcome
                try:
                    self._sender.send(payload, deadline)
                except SendError as error:
                    is_rejected = error.scope == "rejected" and delivery.note(REJECTED)
                    return _failed(error, is_rejected)
                if copy.event.resumed:
                    delivery.note(RESUMED)
                return Outcome("sent", unrecorded=not delivery.note(DELIVERED))
        except TimeoutError:
            return Outcome("waiting", "another uploader is still sending it", may_pass=True)

    def has_sent(self, journal: Journal) -> bool:
        """Any copy of it, which must then be kept current."""
        return bool(self.destination.pack_journal and self._delivery(journal.path, journal.id).marks())

    def deliver_journal(self, journal: Journal, is_running: bool, *, remember: bool = True) -> Outcome:
        """Put a copy in place of the destination's, if the journal has news since that one."""
        if not self.destination.pack_journal:
            return Outcome("held back")
        news = [journal.is_closed or not is_running, journal.news()]
        delivery, suffix = self._delivery(journal.path, journal.id), f".{zlib.crc32(ascii(news).encode()):08x}"
        if delivery.has(suffix):
            return Outcome("already there")
        if self._sender.gave_up:
            return Outcome("waiting", self._sender.gave_up)
        try:
            payload = self.destination.pack_journal(journal, is_running)
            self._sender.send(payload, min(time.monotonic() + self._timeout, self._deadline))
        except SendError as error:
            return _failed(error)
        if remember:
            delivery.note(suffix)
        for mark in delivery.marks():
            if not mark.endswith(suffix):
                remove_file(mark)
        return Outcome("sent")


def _failed(error: SendError, is_rejected: bool = False) -> Outcome:
    return Outcome("rejected" if is_rejected else "waiting", str(error), may_pass=error.scope == "transient")


def deliver_to_all(uploaders: Sequence[Uploader], path: str, copy: Dump) -> list[Outcome]:
    """All at once, so that a silent destination does not use up the time of another."""
    outcomes = []
    for future in [background.start(partial(uploader.deliver, path, copy)) for uploader in uploaders]:
        error = future.exception()
        outcomes.append(Outcome("waiting", mask(repr(error))) if error else future.result())
    return outcomes
