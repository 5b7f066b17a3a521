"""The HTTP client. It trusts the system's authorities, takes the usual proxies, and sends only the headers given."""

from __future__ import annotations

import io
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.client import HTTPException, IncompleteRead
from urllib.parse import urljoin, urlsplit

import urllib3
from urllib3.util.ssl_match_hostname import CertificateError

from segvcatch.net import USER_AGENT
from segvcatch.net.urls import basic_authorization, ip_address_of, proxy_for, split_login

# OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR. Images that set only these expect them to work too.
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_MAX_REDIRECTS = 30


class RequestError(OSError):
    """No whole answer came. The message is one short line for the user, and holds no URL or header."""

    def __init__(self, reason: str, *, is_transient: bool) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


def request(
    method: str, url: str, headers: Mapping[str, str], timeout: float, body: bytes | None = None
) -> urllib3.BaseHTTPResponse:
    """The answer, for `read_body` or to be closed. It follows no redirect. `timeout` bounds each silence."""
    headers = {"User-Agent": USER_AGENT, **({"Content-Length": str(len(body))} if body else {}), **headers}
    # A file goes out in blocks. Bytes would go in one call, and the time-out would apply to all of them.
    file = io.BytesIO(body) if body else None
    with _explaining_errors():
        return _pool(url).urlopen(
            method, url, False, body=file, headers=headers, timeout=timeout, retries=False, preload_content=False
        )


def get(url: str, credentials: Mapping[str, str], timeout: float) -> urllib3.BaseHTTPResponse:
    """Follows redirects. The credentials go neither to another server nor from HTTPS to HTTP."""
    for _ in range(_MAX_REDIRECTS):
        response = request("GET", url, credentials, timeout)
        if not (target := response.get_redirect_location()):
            return response
        response.close()
        before, after = urlsplit(url), urlsplit(url := urljoin(url, target))
        if after.netloc != before.netloc or after.scheme not in (before.scheme, "https"):
            credentials = {}
    raise RequestError("it redirects too often", is_transient=False)


def read_body(response: urllib3.BaseHTTPResponse, chunk_bytes: int) -> Iterator[bytes]:
    with _explaining_errors(), response:
        yield from response.stream(chunk_bytes)


def _pool(url: str) -> urllib3.PoolManager:
    # urllib3 1.26, which boto3 requires on Python 3.9, does not pass an IP address to OpenSSL. Every version compares
    # the address with the certificate by itself if the context does not.
    tls = _tls_context(url, check_hostname=not ip_address_of(url))
    if not (proxy := proxy_for(url)):
        return urllib3.PoolManager(ssl_context=tls)
    proxy, login = split_login(proxy)
    return urllib3.ProxyManager(
        proxy,
        proxy_headers=basic_authorization(login, "Proxy-Authorization"),
        proxy_ssl_context=_tls_context(proxy, check_hostname=True),
        ssl_context=tls or _tls_context(proxy, check_hostname=not ip_address_of(proxy)),
    )


def _tls_context(url: str, *, check_hostname: bool) -> ssl.SSLContext | None:
    if urlsplit(url).scheme != "https":
        return None
    bundles = tuple((name, path) for name in _BUNDLE_VARIABLES if (path := os.environ.get(name)))
    return _load_authorities(ssl.get_default_verify_paths(), bundles, check_hostname)


@cache  # it takes longer than a POST
def _load_authorities(
    system: ssl.DefaultVerifyPaths, bundles: tuple[tuple[str, str], ...], check_hostname: bool
) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.check_hostname = check_hostname
    if not (system.cafile or (system.capath and os.listdir(system.capath))):
        import certifi

        context.load_verify_locations(certifi.where())
    for name, path in bundles:
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
        except OSError as error:
            raise RequestError(f"{name}={path} cannot be used: {error.strerror}", is_transient=False) from None
    return context


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, HTTPException, urllib3.exceptions.HTTPError) as error:
        raise _explain(error) from None


def _explain(error: BaseException) -> RequestError:
    """urllib3's own message may hold the URL, with any secret in it, and the cause lies under several wrappers."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "if its authority is your own, name that in SSL_CERT_FILE"
        return RequestError(f"its certificate is not trusted ({error.verify_message}); {advice}", is_transient=False)
    if isinstance(error, CertificateError):
        return RequestError("its certificate is for another host", is_transient=False)
    if isinstance(error, ValueError):
        return RequestError("its URL, the proxy's URL or a header is not valid", is_transient=False)
    if isinstance(error, (ConnectionResetError, BrokenPipeError, IncompleteRead)):
        return RequestError("the connection was cut", is_transient=True)
    if isinstance(error, HTTPException):
        return RequestError("its answer is not HTTP", is_transient=True)
    if isinstance(error, (socket.timeout, TimeoutError)):
        return RequestError("no answer in time", is_transient=True)
    wrapped = next((argument for argument in error.args if isinstance(argument, BaseException)), None)
    if cause := wrapped or error.__cause__ or error.__context__:
        reason = _explain(cause)
        is_proxy = isinstance(error, urllib3.exceptions.ProxyError)
        return RequestError(f"the proxy: {reason}", is_transient=reason.is_transient) if is_proxy else reason
    return RequestError(getattr(error, "strerror", None) or str(error), is_transient=True)
