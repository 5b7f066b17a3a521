"""One HTTP POST, as every HTTP destination makes it, and what its answer means for the upload."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

from segvcatch.delivery.destination import Payload, Scope, SendError, scope_of_status


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes  # its start, if that was asked for

    @property
    def is_redirect(self) -> bool:
        return 300 <= self.status < 400

    @property
    def retry_after(self) -> float | None:
        """The seconds that a Retry-After header asks for, as a number or as a date."""
        text = self.headers.get("Retry-After", "")
        if (number := parse_seconds(text)) is not None:
            return number
        try:
            return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
        except (TypeError, ValueError, OverflowError):
            return None


class Endpoint(NamedTuple):
    address: str
    credentials: dict[str, str]
    setting: str  # the one to blame if the credentials are refused

    def post(self, payload: Payload, timeout: float, answer_bytes: int = 0) -> Answer:
        """Raises SendError if no answer came."""
        return self._request("POST", payload.headers, timeout, payload.body, answer_bytes)

    def probe(self, timeout: float, may_redirect: bool = False) -> str:
        """Asks with HEAD, which most endpoints refuse. So only a few answers tell that a POST would fail."""
        answer = self._request("HEAD", {}, timeout)
        if answer.status in (401, 407, 502, 503, 504) or (answer.is_redirect and not may_redirect):
            self.check(answer)
        return "it answers; only a real failure shows whether it takes what is sent"

    def check(self, answer: Answer, *, wait: float | None = None, scope: Scope | None = None) -> None:
        """Raise SendError unless `answer` is a success. `wait` and `scope` replace what HTTP's own rules say."""
        status = answer.status
        if 200 <= status < 300:
            return
        reason = f"HTTP {status}" + "".join(f" {known.phrase}" for known in HTTPStatus if known == status)
        if status in (401, 403):
            reason += f"; check {self.setting}"
        elif answer.is_redirect:
            target = str(answer.headers.get("Location"))[:200]
            reason += f" to {target}, which is not followed; name that URL if it is right"
        raise SendError(reason, scope or scope_of_status(status), (answer.retry_after or 0) if wait is None else wait)

    def _request(
        self, method: str, headers: dict[str, str], timeout: float, body: bytes | None = None, answer_bytes: int = 0
    ) -> Answer:
        from segvcatch.net import client

        text = "".join([*self.credentials, *self.credentials.values()])
        if not text.isascii() or "\n" in text or "\r" in text:
            raise SendError("the token or key has a line break, or characters that are not ASCII", "destination")
        try:
            with client.request(method, self.address, headers | self.credentials, timeout, body) as response:
                start = b"".join(islice(client.read_body(response, 1), answer_bytes))
                return Answer(response.status, response.headers, start)
        except client.RequestError as error:
            raise SendError(str(error), "transient" if error.is_transient else "destination") from None


def parse_seconds(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return max(number, 0) if math.isfinite(number) else None
