"""An OpenTelemetry destination: one log event for each failure, as OTLP/HTTP with JSON."""

from __future__ import annotations

import json
import os
from urllib.parse import unquote, urlsplit

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, Scope, SendError
from segvcatch.delivery.otlp_event import export_request
from segvcatch.delivery.posting import Endpoint
from segvcatch.format.model import Dump
from segvcatch.net.urls import basic_authorization, split_login
from segvcatch.store.records import is_interrupt

_LOGS_PATH = "/v1/logs"
_HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")  # the first that is set counts
_ANSWER_BYTES = 1 << 14
_NO_SUCH_PATH = (404, 405)
_RETRYABLE = (429, 502, 503, 504)  # OTLP forbids a retry after any other error
# With these and with redirects, no collector has seen the event. It waits until the user has changed a setting.
_WRONG_SETTING = (401, 403, 407, 415, *_NO_SUCH_PATH)


def connect(url: str, settings: Settings) -> Destination:
    address, login = split_login(url)
    parts = urlsplit(address)
    logs = parts._replace(path=parts.path.rstrip("/") + _LOGS_PATH).geturl()
    if parts.path in ("", "/"):
        address = logs
    elif parts.path.rstrip("/").endswith(_LOGS_PATH):
        logs = address
    variable = next(filter(os.environ.get, _HEADER_VARIABLES), _HEADER_VARIABLES[-1])
    credentials = basic_authorization(login) | _pairs_in(variable)
    endpoint = Endpoint(logs, credentials, "the password in SEGVCATCH_OTLP_URL" if login else variable)

    def pack(dump: Dump) -> Payload:
        resource = _pairs_in("OTEL_RESOURCE_ATTRIBUTES")
        if service := os.environ.get("OTEL_SERVICE_NAME"):
            resource["service.name"] = service
        content = json.dumps(export_request(dump, resource), separators=(",", ":")).encode() + b"\n"
        return Payload(logs, content, {"Content-Type": "application/json"}, gzipped=False)

    def send(payload: Payload, timeout: float) -> float:
        answer = endpoint.post(payload, timeout, _ANSWER_BYTES)
        if answer.status in _NO_SUCH_PATH and logs != address:  # it is no base URL, but the whole one
            answer = endpoint._replace(address=address).post(payload, timeout, _ANSWER_BYTES)
        scope: Scope = "destination" if answer.status in _WRONG_SETTING or answer.is_redirect else "rejected"
        endpoint.check(answer, scope="transient" if answer.status in _RETRYABLE else scope)
        _check_rejection(answer.body)
        return 0

    return Destination("otlp", address, pack, send, endpoint.probe, takes=_is_failure, alerts=True)


def _is_failure(dump: Dump) -> bool:
    return dump.event.kind != "snapshot" and not (dump.event.resumed or is_interrupt(dump))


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
        raise SendError(f"the collector dropped it: {str(reason or 'no reason given')[:200]}", "rejected")
