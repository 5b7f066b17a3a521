"""One HTTP POST, as every HTTP destination makes it, and what its answer means for the upload."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TYPE_CHECKING

from segvcatch.delivery.destination import Payload, SendError, scope_of_status

if TYPE_CHECKING:
    from requests import Response


def post(
    payload: Payload, credentials: dict[str, str], timeout: float, answer_bytes: int = 0
) -> tuple[Response, bytes]:
    """The answer, and so much of its body. Raises SendError if none came."""
    from segvcatch.net import client

    with _as_send_errors(credentials):
        return client.post(payload.address, payload.body, {**payload.headers, **credentials}, timeout, answer_bytes)


def probe(
    address: str, credentials: dict[str, str], credential: str, timeout: float, may_redirect: bool = False
) -> str:
    """Asks with HEAD, which most endpoints refuse. So only a few answers tell that a POST would fail."""
    from segvcatch.net import client

    with _as_send_errors(credentials):
        response = client.head(address, credentials, timeout)
    if response.status_code in (401, 407, 502, 503, 504) or (response.is_redirect and not may_redirect):
        check_status(response, credential, 0)
    return "it answers; only a real failure shows whether it takes what is sent"


@contextlib.contextmanager
def _as_send_errors(credentials: dict[str, str]) -> Iterator[None]:
    from segvcatch.net import client

    if not all(
        value.isascii() and "\n" not in value and "\r" not in value for value in (*credentials, *credentials.values())
    ):
        raise SendError("the token or key has a line break, or characters that are not ASCII", "destination")
    try:
        yield
    except client.RequestError as error:
        raise SendError(str(error), "transient" if error.is_transient else "destination") from None


def check_status(response: Response, credential: str, wait: float) -> None:
    """Raise SendError unless `response` is a success. `credential` is the setting to blame for a refusal."""
    status = response.status_code
    if 200 <= status < 300:
        return
    reason = f"HTTP {status}" + "".join(f" {known.phrase}" for known in HTTPStatus if known == status)
    if status in (401, 403):
        reason += f"; check {credential}"
    elif 300 <= status < 400:
        target = str(response.headers.get("Location"))[:200]
        reason += f" to {target}, which is not followed; name that URL if it is right"
    raise SendError(reason, scope_of_status(status), wait)


def retry_after(response: Response) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    text = response.headers.get("Retry-After", "")
    if (number := parse_seconds(text)) is not None:
        return number
    try:
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    except (TypeError, ValueError, OverflowError):
        return None


def parse_seconds(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return max(number, 0) if math.isfinite(number) else None
