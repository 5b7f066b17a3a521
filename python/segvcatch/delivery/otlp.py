"""An OpenTelemetry destination: one log event for each failure, as OTLP/HTTP with JSON."""

from __future__ import annotations

import json
import os
from functools import partial
from urllib.parse import unquote, urlsplit

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, SendError
from segvcatch.delivery.otlp_event import export_request
from segvcatch.delivery.posting import check_status, post, probe, retry_after
from segvcatch.format.model import Dump
from segvcatch.net.urls import basic_authorization, split_login

_LOGS_PATH = "/v1/logs"
_HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")  # the first that is set counts
_ANSWER_BYTES = 1 << 14


def connect(url: str, settings: Settings) -> Destination:
    address, login = split_login(url)
    if (parts := urlsplit(address)).path in ("", "/"):
        address = parts._replace(path=_LOGS_PATH).geturl()
    variable = next(filter(os.environ.get, _HEADER_VARIABLES), _HEADER_VARIABLES[-1])
    credentials = basic_authorization(login) | _pairs_in(variable)
    credential = "the password in SEGVCATCH_OTLP_URL" if login else variable

    def pack(dump: Dump) -> Payload:
        resource = _pairs_in("OTEL_RESOURCE_ATTRIBUTES")
        if service := os.environ.get("OTEL_SERVICE_NAME"):
            resource["service.name"] = service
        content = json.dumps(export_request(dump, resource), separators=(",", ":")).encode() + b"\n"
        return Payload(address, content, {"Content-Type": "application/json"}, gzipped=False)

    def send(payload: Payload, timeout: float) -> float:
        response, answer = post(payload, credentials, timeout, _ANSWER_BYTES)
        check_status(response, credential, retry_after(response) or 0)
        _check_rejection(answer)
        return 0

    return Destination("otlp", address, pack, send, partial(probe, address, credentials, credential), takes=_is_failure)


def _is_failure(dump: Dump) -> bool:
    return dump.event.kind != "snapshot" and not dump.event.resumed


def _pairs_in(variable: str) -> dict[str, str]:
    """OpenTelemetry's variables hold `name=value,name=value`, percent-encoded."""
    pairs = (pair.partition("=") for pair in os.environ.get(variable, "").split(","))
    return {unquote(name).strip(): unquote(value).strip() for name, equals, value in pairs if equals and name.strip()}


def _check_rejection(answer: bytes) -> None:
    """A collector answers 200 even where it drops the event, and says so in the body."""
    try:
        result = json.loads(answer)["partialSuccess"]
        is_rejected, reason = int(result["rejectedLogRecords"]) > 0, result.get("errorMessage")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return
    if is_rejected:
        raise SendError(f"it rejected the event: {str(reason or 'no reason given')[:200]}", "dump")
