"""What every destination is: a way to pack a dump, and a way to send the parcel."""

from __future__ import annotations

import gzip
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from segvcatch.dump.model import Dump
from segvcatch.dump.privacy import mask
from segvcatch.dump.writing import to_json

# "passing": try again. "dump": this dump will never be taken. "destination": none will, until the user acts.
Scope = Literal["passing", "dump", "destination"]


class SendError(Exception):
    """A parcel did not arrive. `wait` is how many seconds the destination asked to be left alone."""

    def __init__(self, reason: str, scope: Scope, wait: float = 0) -> None:
        super().__init__(mask(reason))
        self.scope, self.wait = scope, wait


@dataclass
class Parcel:
    """Exactly what is sent, but for credentials, which the destination adds."""

    address: str
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)
    gzipped: bool = True
    smaller: Parcel | None = None  # to send in its place if it is refused as too large

    @property
    def body(self) -> bytes:
        return gzip.compress(self.content, compresslevel=6, mtime=0) if self.gzipped else self.content


@dataclass
class Destination:
    address: str  # with no credentials, so that a new token does not make it a new destination
    pack: Callable[[Dump], Parcel]
    # Takes the seconds of silence to bear. Returns how long to wait before the next parcel, or raises SendError.
    send: Callable[[Parcel, float], float]

    @property
    def label(self) -> str:
        return mask(self.address)

    @property
    def key(self) -> str:
        """Names the destination in the delivery state."""
        place, _, query = self.address.partition("?")
        lasting = [pair for pair in query.split("&") if mask(f"?{pair}") == f"?{pair}"]
        return hashlib.sha256(ascii([place.rstrip("/"), *filter(None, lasting)]).encode()).hexdigest()[:12]


def scope_of_status(status: int) -> Scope:
    """What an HTTP status that is no success says about trying again."""
    if status in (408, 409, 425, 429) or (status >= 500 and status not in (501, 505)):
        return "passing"
    return "dump" if status in (400, 413, 422) else "destination"


def content_of(dump: Dump) -> bytes:
    return to_json(dump).encode() + b"\n"


def file_name(dump: Dump) -> str:
    """The same name for every copy of a dump, safe whatever its fields hold. Names sort by time."""
    moment = re.sub(r"[^0-9T]", "", dump.time[:19])
    host = re.sub(r"[^A-Za-z0-9_-]", "_", (dump.job.host or dump.system_info.hostname or "unknown")[:64])
    return f"{moment}-{host}-{dump.pid % 10**10}-{dump.id}.json"
