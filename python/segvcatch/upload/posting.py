"""One HTTP POST, as both HTTP destinations make it: TLS verified, proxies honoured, and no redirect followed."""

from __future__ import annotations

import io
import math
import os
import ssl
import time
import urllib.error
import urllib.request
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cache
from http.client import HTTPException, InvalidURL, responses

from segvcatch import __version__
from segvcatch.upload.destination import Parcel, SendError, scope_of_status

USER_AGENT = f"segvcatch/{__version__}"
# OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR. Images that set only these expect them to work too.
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def post(parcel: Parcel, credentials: dict[str, str], silence: float) -> tuple[int, Message]:
    """The status and headers of the answer. Raises SendError if none came."""
    status, answer = _post(parcel, credentials, silence)
    return post(parcel.smaller, credentials, silence) if status == 413 and parcel.smaller else (status, answer)


def _post(parcel: Parcel, credentials: dict[str, str], silence: float) -> tuple[int, Message]:
    if not all(value.isascii() for value in credentials.values()):
        raise SendError("the token or key has characters that are not ASCII", "destination")
    body = parcel.body
    headers = {**parcel.headers, **credentials, "Content-Length": str(len(body)), "User-Agent": USER_AGENT}
    try:
        # A file goes out in blocks, so the time-out measures silence, and not the whole transfer.
        request = urllib.request.Request(parcel.address, io.BytesIO(body), headers, method="POST")
        with _opener(request.type == "https").open(request, timeout=silence) as response:
            return response.status, response.headers
    except (ValueError, InvalidURL):
        raise SendError("its URL, or the proxy's, is not valid", "destination") from None
    except (OSError, HTTPException) as error:
        raise _explain(error.reason if isinstance(error, urllib.error.URLError) else error) from None


def _opener(secure: bool) -> urllib.request.OpenerDirector:
    """The default opener less its handling of statuses, which would follow a redirect to a host that nobody named."""
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.UnknownHandler()):
        opener.add_handler(handler)
    bundles = tuple(os.environ.get(name, "") for name in _CA_VARIABLES)
    if secure or "http" in urllib.request.getproxies():
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context(bundles, os.environ.get("SSL_CERT_FILE"))))
    return opener


@cache
def _tls_context(bundles: tuple[str, ...], _default_bundle: str | None) -> ssl.SSLContext:
    """Loading the certificates takes longer than a POST, so it is done once for each set of them."""
    context = ssl.create_default_context()
    for name, bundle in zip(_CA_VARIABLES, bundles):
        try:
            if os.path.isdir(bundle):
                context.load_verify_locations(capath=bundle)
            elif bundle:
                context.load_verify_locations(bundle)
        except OSError as error:
            raise SendError(f"{name}={bundle} cannot be used: {error.strerror}", "destination") from None
    return context


def _explain(cause: object) -> SendError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = "if its authority is your own, name that in SSL_CERT_FILE"
        return SendError(f"its certificate is not trusted ({cause.verify_message}); {advice}", "destination")
    if isinstance(cause, (ConnectionResetError, BrokenPipeError)):
        return SendError("the connection was cut", "passing")
    if isinstance(cause, HTTPException):
        return SendError("its answer is not HTTP", "passing")
    if isinstance(cause, OSError) and "timed out" in str(cause):
        return SendError("no answer in time", "passing")
    return SendError(getattr(cause, "strerror", None) or str(cause), "passing")


def check(status: int, answer: Message, credential: str, wait: float) -> None:
    """Raise SendError unless `status` is a success. `credential` is the setting to blame for a refusal."""
    if 200 <= status < 300:
        return
    reason = f"HTTP {status} {responses.get(status, '')}".rstrip()
    if status in (401, 403):
        reason += f"; check {credential}"
    elif 300 <= status < 400:
        reason += f" to {str(answer.get('Location'))[:200]}, which is not followed; name that URL if it is right"
    raise SendError(reason, scope_of_status(status), wait)


def retry_after(answer: Message) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    text = str(answer.get("Retry-After", ""))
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
