"""A Sentry destination: one envelope, with the event and the dump as its attachment."""

from __future__ import annotations

import time

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, content_of, event_id, file_name
from segvcatch.delivery.posting import Answer, Endpoint, parse_seconds
from segvcatch.delivery.sentry.event import encode_event
from segvcatch.delivery.sentry.field_limits import to_bytes
from segvcatch.format.model import Dump
from segvcatch.net import USER_AGENT
from segvcatch.net.urls import split_login

# Sentry takes 20 MB compressed, but the event matters more than its attachment, and the process is waiting.
MAX_ATTACHMENT_BYTES = 8_000_000
DEFAULT_PAUSE_SECONDS = 60  # what Sentry's protocol prescribes for a 429 that names no time
_ALL_CATEGORIES = ""
_EVENT_CATEGORIES = ("error", _ALL_CATEGORIES)
_ATTACHMENT_CATEGORIES = ("attachment", "attachment_item")  # a quota of bytes, and one of files


def connect(dsn: str, settings: Settings) -> Destination:
    place, login = split_login(dsn)
    base, _, project = place.partition("?")[0].rstrip("/").rpartition("/")
    address = f"{base}/api/{project}/envelope/"
    key = login.partition(":")[0]
    credentials = {"X-Sentry-Auth": f"Sentry sentry_version=7, sentry_client={USER_AGENT}, sentry_key={key}"}
    endpoint = Endpoint(address, credentials, "SEGVCATCH_SENTRY_DSN")
    no_attachments_until = 0.0

    def pack(dump: Dump) -> Payload:
        headers = {"Content-Type": "application/x-sentry-envelope", "Content-Encoding": "gzip"}
        envelope = to_bytes({"event_id": event_id(dump)}) + b"\n" + _item({"type": "event"}, encode_event(dump))
        event_only = Payload(address, envelope, headers)
        if len(content := content_of(dump).rstrip()) > MAX_ATTACHMENT_BYTES:
            return event_only
        attachment = _item({"type": "attachment", "filename": file_name(dump)}, content)
        return Payload(address, envelope + attachment, headers, without_attachment=event_only)

    def send(payload: Payload, timeout: float) -> float:
        nonlocal no_attachments_until
        if payload.without_attachment and time.monotonic() < no_attachments_until:
            payload = payload.without_attachment
        answer = endpoint.post(payload, timeout)
        if answer.status == 413 and payload.without_attachment:
            return send(payload.without_attachment, timeout)
        limits = _rate_limits(answer)
        for category in limits.keys() & _ATTACHMENT_CATEGORIES:
            no_attachments_until = max(no_attachments_until, time.monotonic() + limits[category])
        pauses = [limits[category] for category in limits.keys() & _EVENT_CATEGORIES]
        # Sentry drops the items that are over a quota, keeps the others, and answers 429 all the same.
        if pauses or answer.status != 429:
            endpoint.check(answer, wait=max(pauses, default=0))
        return max(pauses, default=0)

    return Destination("sentry", address, pack, send, endpoint.probe, alerts=True, is_issue_tracker=True)


def _item(header: dict[str, str], content: bytes) -> bytes:
    return to_bytes({**header, "content_type": "application/json", "length": len(content)}) + b"\n" + content + b"\n"


def _rate_limits(answer: Answer) -> dict[str, float]:
    """The seconds for which Sentry wants no more of each category. Its header lists SECONDS:CATEGORY;CATEGORY:SCOPE."""
    default = answer.retry_after
    if default is None:
        default = DEFAULT_PAUSE_SECONDS if answer.status == 429 else 0
    limits: dict[str, float] = {}
    for limit in filter(None, answer.headers.get("X-Sentry-Rate-Limits", "").replace(" ", "").split(",")):
        text, categories, *_ = f"{limit}:".split(":")
        seconds = parse_seconds(text)
        for category in categories.strip(";").split(";"):
            limits[category] = max(limits.get(category, 0), default if seconds is None else seconds)
    return limits or {_ALL_CATEGORIES: default}
