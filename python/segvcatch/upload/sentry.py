"""A Sentry destination: one envelope, with the event and the dump as its attachment."""

from __future__ import annotations

from email.message import Message

from segvcatch._settings import Settings
from segvcatch.dump.model import Dump
from segvcatch.upload.destination import Destination, Parcel, content_of, file_name
from segvcatch.upload.http import split_user
from segvcatch.upload.posting import USER_AGENT, check, parse_seconds, post, retry_after
from segvcatch.upload.sentry_event import encode_event, to_bytes

# Sentry takes 20 MB compressed, but the event matters more than its attachment, and the process is waiting.
MAX_ATTACHMENT_BYTES = 8_000_000
DEFAULT_PAUSE_SECONDS = 60  # what Sentry's protocol prescribes for a 429 that names no time


def connect(dsn: str, settings: Settings) -> Destination:
    place, user = split_user(dsn)
    base, _, project = place.partition("?")[0].rstrip("/").rpartition("/")
    address = f"{base}/api/{project}/envelope/"
    key = user.partition(":")[0]
    credentials = {"X-Sentry-Auth": f"Sentry sentry_version=7, sentry_client={USER_AGENT}, sentry_key={key}"}

    def pack(dump: Dump) -> Parcel:
        headers = {"Content-Type": "application/x-sentry-envelope", "Content-Encoding": "gzip"}
        envelope = to_bytes({"event_id": dump.id}) + b"\n" + _item({"type": "event"}, encode_event(dump))
        bare = Parcel(address, envelope, headers)
        if len(content := content_of(dump).rstrip()) > MAX_ATTACHMENT_BYTES:
            return bare
        attachment = _item({"type": "attachment", "filename": file_name(dump)}, content)
        return Parcel(address, envelope + attachment, headers, smaller=bare)

    def send(parcel: Parcel, silence: float) -> float:
        status, answer = post(parcel, credentials, silence)
        pause = _pause(status, answer)
        check(status, answer, "SEGVCATCH_SENTRY_DSN", pause)
        return pause

    return Destination(address, pack, send)


def _item(header: dict[str, str], payload: bytes) -> bytes:
    return to_bytes({**header, "content_type": "application/json", "length": len(payload)}) + b"\n" + payload + b"\n"


def _pause(status: int, answer: Message) -> float:
    """How long Sentry wants no more error events. Its header is a list of SECONDS:CATEGORY;CATEGORY:SCOPE."""
    if limits := ",".join(map(str, answer.get_all("X-Sentry-Rate-Limits", []))):
        pauses = [0.0]
        for limit in limits.split(","):
            seconds, categories, *_ = f"{limit.strip()}:".split(":")
            if not categories or "error" in categories.split(";"):
                pauses.append(parse_seconds(seconds) or 0)
        return max(pauses)
    asked = retry_after(answer)
    return DEFAULT_PAUSE_SECONDS if asked is None and status == 429 else asked or 0
