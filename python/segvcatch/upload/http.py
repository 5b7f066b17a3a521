"""An HTTP(S) destination: one POST of the gzipped dump."""

from __future__ import annotations

import base64
import re
from urllib.parse import unquote_to_bytes

from segvcatch._settings import Settings
from segvcatch.dump.model import Dump
from segvcatch.upload.destination import Destination, Parcel, content_of
from segvcatch.upload.posting import check, post, retry_after


def split_user(url: str) -> tuple[str, str]:
    """`url` without its `user:password@`, and that part."""
    match = re.match(r"(\w+://)([^/?#]*)@", url)
    return (match[1] + url[match.end() :], match[2]) if match else (url, "")


def connect(url: str, settings: Settings) -> Destination:
    address, user = split_user(url)
    credentials, credential = {}, "SEGVCATCH_UPLOAD_TOKEN"
    if settings.upload_token:
        credentials["Authorization"] = f"Bearer {settings.upload_token}"
    elif user:
        pair = unquote_to_bytes(user if ":" in user else f"{user}:")
        credentials["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        credential = "the password in SEGVCATCH_UPLOAD_URL"

    def pack(dump: Dump) -> Parcel:
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip", "Idempotency-Key": dump.id}
        return Parcel(address, content_of(dump), headers)

    def send(parcel: Parcel, silence: float) -> float:
        status, answer = post(parcel, credentials, silence)
        check(status, answer, credential, retry_after(answer) or 0)
        return 0

    return Destination(address, pack, send)
