"""What every destination is: a way to pack a dump, and a way to send the payload."""

from __future__ import annotations

import gzip
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from segvcatch.format import file_names
from segvcatch.format.digests import digest
from segvcatch.format.model import Dump
from segvcatch.format.times import time_text
from segvcatch.privacy.sending import mask
from segvcatch.store.writing import to_json

if TYPE_CHECKING:
    from segvcatch.store.journals import Journal

# "transient": try again. "dump": this dump waits, and others may be taken. "rejected": it must never be sent again.
# "destination": no dump will be taken until the user acts.
Scope = Literal["transient", "dump", "rejected", "destination"]


class SendError(Exception):
    """A payload did not arrive. `wait` is how many seconds the destination asked to be left alone."""

    def __init__(self, reason: str, scope: Scope, wait: float = 0) -> None:
        super().__init__(mask(reason))
        self.scope, self.wait = scope, wait


@dataclass
class Payload:
    """Exactly what is sent, but for credentials, which the destination adds."""

    address: str
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)
    gzipped: bool = True
    without_attachment: Payload | None = None  # sent in its place if the attachment is too large or over a quota

    @property
    def body(self) -> bytes:
        return gzip.compress(self.content, compresslevel=6, mtime=0) if self.gzipped else self.content


# Takes the socket's time-out. Returns how many seconds to wait before the next payload, or raises SendError.
Send = Callable[[Payload, float], float]


@dataclass
class Destination:
    kind: str  # such as "sentry" or "s3"
    address: str  # with no credentials, so that a new token does not make it a new destination
    pack: Callable[[Dump], Payload]
    send: Send
    # For `doctor`: takes a time-out and sends no dump. Returns what it found out, or raises SendError.
    probe: Callable[[float], str]
    takes: Callable[[Dump], bool] = lambda dump: True
    alerts: bool = False  # it gets events that people may be woken for, and not files
    is_issue_tracker: bool = False  # it gets only the dumps that selection.py chooses
    # Only where `segvcatch triage` can read it. Takes the journal, and whether its recorder runs.
    pack_journal: Callable[[Journal, bool], Payload] | None = None

    @property
    def label(self) -> str:
        return mask(self.address)

    @property
    def key(self) -> str:
        """Names the destination in the delivery state."""
        place, _, query = self.address.partition("?")
        lasting = [pair for pair in query.split("&") if mask(f"?{pair}") == f"?{pair}"]
        return digest([place.rstrip("/"), *filter(None, lasting)])[:12]


def scope_of_status(status: int) -> Scope:
    """What an HTTP status that is no success says about trying again."""
    if status in (408, 409, 425, 429) or (status >= 500 and status not in (501, 505)):
        return "transient"
    return "dump" if status in (400, 413, 422) else "destination"


def content_of(dump: Dump) -> bytes:
    return to_json(dump).encode() + b"\n"


def event_id(dump: Dump) -> str:
    """Receivers drop what has an id that they have seen, so the news that a hang has ended has its own."""
    return hashlib.sha256(f"{dump.id} resumed".encode()).hexdigest()[:32] if dump.event.resumed else dump.id


def file_name(dump: Dump) -> str:
    """The same name for every copy of a dump, safe whatever its fields hold. Names sort by time."""
    return _stem(dump.time, dump.job.host or dump.system_info.hostname, dump.pid, dump.id) + file_names.SUFFIX


def packed_journal(journal: Journal, is_running: bool, suffix: str = "") -> tuple[str, bytes]:
    """The name and the content of a journal's copy, at a destination that adds `suffix` to every name."""
    from segvcatch.store.journal_copy import journal_for_sending

    stem = _stem(time_text(journal.started), journal.host, journal.pid or 0, journal.id)
    content = journal_for_sending(journal, is_running, lambda dump: file_name(dump) + suffix)
    return stem + file_names.JOURNAL_SUFFIX + suffix, content


def _stem(time: str, host: str | None, pid: int, own_id: str) -> str:
    moment, host = re.sub(r"[^0-9T]", "", time[:19]), re.sub(r"[^A-Za-z0-9_-]", "_", (host or "unknown")[:64])
    return file_names.STEM.format(time=moment, host=host, pid=pid % 10**10, id=own_id)
