"""An HTTP(S) destination: one POST of the gzipped dump."""

from __future__ import annotations

from functools import partial

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, content_of
from segvcatch.delivery.posting import check_status, post, probe, retry_after
from segvcatch.format.model import Dump
from segvcatch.net.urls import basic_authorization, split_login


def connect(url: str, settings: Settings) -> Destination:
    address, login = split_login(url)
    credentials, credential = {}, "SEGVCATCH_UPLOAD_TOKEN"
    if settings.upload_token:
        credentials = {"Authorization": f"Bearer {settings.upload_token}"}
    elif login:
        credentials, credential = basic_authorization(login), "the password in SEGVCATCH_UPLOAD_URL"

    def pack(dump: Dump) -> Payload:
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip", "Idempotency-Key": dump.id}
        return Payload(address, content_of(dump), headers)

    def send(payload: Payload, timeout: float) -> float:
        response, _ = post(payload, credentials, timeout)
        check_status(response, credential, retry_after(response) or 0)
        return 0

    return Destination("http", address, pack, send, partial(probe, address, credentials, credential))
