"""An HTTP(S) destination: one POST of the gzipped dump."""

from __future__ import annotations

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, content_of, event_id
from segvcatch.delivery.posting import Endpoint
from segvcatch.format.model import Dump
from segvcatch.net.urls import basic_authorization, split_login


def connect(url: str, settings: Settings) -> Destination:
    address, login = split_login(url)
    if login and not settings.upload_token:
        endpoint = Endpoint(address, basic_authorization(login), "the password in SEGVCATCH_UPLOAD_URL")
    else:
        bearer = {"Authorization": f"Bearer {settings.upload_token}"} if settings.upload_token else {}
        endpoint = Endpoint(address, bearer, "SEGVCATCH_UPLOAD_TOKEN")

    def pack(dump: Dump) -> Payload:
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip", "Idempotency-Key": event_id(dump)}
        return Payload(address, content_of(dump), headers)

    def send(payload: Payload, timeout: float) -> float:
        endpoint.check(endpoint.post(payload, timeout))
        return 0

    return Destination("http", address, pack, send, endpoint.probe)
