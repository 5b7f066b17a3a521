"""The HTTP client: requests, set up to verify TLS against the system's authorities and to send only what we name.

Left to itself, requests trusts certifi's authorities alone, and lets a login in ~/.netrc replace our Authorization
header. So its own reading of the environment is off, and the adapter supplies the proxy and the authorities.
"""

from __future__ import annotations

import glob
import io
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.client import HTTPException, IncompleteRead
from itertools import islice
from typing import Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import requests
from requests.adapters import HTTPAdapter
from urllib3.util.ssl_match_hostname import CertificateError

from segvcatch.net import USER_AGENT

# OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR. Images that set only these expect them to work too.
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class RequestError(OSError):
    """No whole answer came. The message is one short line for the user, and holds no URL or header."""

    def __init__(self, reason: str, *, is_transient: bool) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


def post(
    url: str, body: bytes, headers: Mapping[str, str], timeout: float, answer_bytes: int = 0
) -> tuple[requests.Response, bytes]:
    """The answer, and so much of its body. A redirect is not followed. `timeout` bounds each silence, not the whole."""
    # A file goes out in blocks. Bytes would go in one call, and the time-out would apply to all of them.
    with _explaining_errors(), _Session(follow_redirects=False) as session:
        response = session.post(url, io.BytesIO(body), headers=headers, timeout=timeout, stream=True)
        with response:
            return response, b"".join(islice(response.iter_content(1), answer_bytes))


def head(url: str, headers: Mapping[str, str], timeout: float) -> requests.Response:
    with _explaining_errors(), _Session(follow_redirects=False) as session:
        return session.head(url, headers=headers, timeout=timeout)


def get(url: str, headers: Mapping[str, str], timeout: float | None) -> requests.Response:
    """The answer, for `read_body` or to be closed. Authorization does not follow a redirect to another server."""
    with _explaining_errors(), _Session(follow_redirects=True) as session:
        return session.get(url, headers=headers, timeout=timeout, stream=True)


def read_body(response: requests.Response, chunk_bytes: int) -> Iterator[bytes]:
    with _explaining_errors(), response:
        yield from response.iter_content(chunk_bytes)


def proxy_for(url: str) -> str | None:
    """The proxy that http_proxy or https_proxy names for `url`, unless no_proxy exempts it."""
    parts = urlsplit(url)
    proxy = requests.utils.get_environ_proxies(url).get(parts.scheme)
    # requests knows no_proxy's ranges, but only urllib knows an IP address with a port.
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class _Session(requests.Session):
    def __init__(self, *, follow_redirects: bool) -> None:
        super().__init__()
        self._follow_redirects = follow_redirects
        self.trust_env = False
        self.headers.update({"User-Agent": USER_AGENT, "Accept-Encoding": "identity"})
        for prefix in ("http://", "https://"):
            self.mount(prefix, _Adapter())

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        """With allow_redirects=False, requests would still read a redirect's whole body and parse its target."""
        return super().get_redirect_target(resp) if self._follow_redirects else None


class _Adapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        """Chooses the proxy here, since a redirect may lead to a host for which no_proxy says otherwise."""
        proxy = proxy_for(request.url or "")
        options["proxies"] = {"all": proxy} if proxy else {}
        return super().send(request, *args, **options)

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        if pool.scheme == "https":
            # urllib3 1.26, which boto3 requires on Python 3.9, does not pass an IP address to OpenSSL. Every version
            # compares the address with the certificate by itself if the context does not.
            pool.conn_kw["ssl_context"] = _tls_context(check_hostname=not _is_ip_address(pool.host))
        return pool

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.lower().startswith("https:"):
            options["proxy_ssl_context"] = _tls_context(check_hostname=True)
        return super().proxy_manager_for(proxy, **options)

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """Would add certifi's authorities to every connection. The context verifies without it."""


def _is_ip_address(host: str) -> bool:
    return ":" in host or requests.utils.is_ipv4_address(host)


def _tls_context(*, check_hostname: bool) -> ssl.SSLContext:
    bundles = tuple(os.environ.get(name, "") for name in _BUNDLE_VARIABLES)
    folders = os.environ.get("SSL_CERT_DIR", ssl.get_default_verify_paths().openssl_capath)
    return _make_context(check_hostname, bundles, folders, os.environ.get("SSL_CERT_FILE"))


@cache
def _make_context(check_hostname: bool, bundles: tuple[str, ...], folders: str, _file: str | None) -> ssl.SSLContext:
    """Loading the authorities takes longer than a POST, so it is done once for each setting of the variables."""
    context = ssl.create_default_context()
    context.check_hostname = check_hostname
    # OpenSSL reads a folder's certificates only on demand, by names that end in ".0", so they are not counted.
    in_folders = (glob.glob(f"{glob.escape(folder)}/*.0") for folder in folders.split(os.pathsep))
    if not (context.cert_store_stats()["x509"] or any(in_folders)):
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    for name, bundle in zip(_BUNDLE_VARIABLES, bundles):
        try:
            if os.path.isdir(bundle):
                context.load_verify_locations(capath=bundle)
            elif bundle:
                context.load_verify_locations(bundle)
        except OSError as error:
            raise RequestError(f"{name}={bundle} cannot be used: {error.strerror}", is_transient=False) from None
    return context


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # all of requests' own errors are OSErrors
        raise _explain(error) from None


def _explain(error: BaseException) -> RequestError:
    """requests' own message holds the URL, with any secret in it, and the cause lies under several wrappers."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "if its authority is your own, name that in SSL_CERT_FILE"
        return RequestError(f"its certificate is not trusted ({error.verify_message}); {advice}", is_transient=False)
    if isinstance(error, CertificateError):
        return RequestError("its certificate is for another host", is_transient=False)
    if isinstance(error, requests.exceptions.InvalidHeader):
        return RequestError("a header is not valid", is_transient=False)
    if isinstance(error, ValueError):
        return RequestError("its URL, or the proxy's, is not valid", is_transient=False)
    if isinstance(error, (ConnectionResetError, BrokenPipeError, IncompleteRead)):
        return RequestError("the connection was cut", is_transient=True)
    if isinstance(error, HTTPException):
        return RequestError("its answer is not HTTP", is_transient=True)
    if isinstance(error, (socket.timeout, TimeoutError)):
        return RequestError("no answer in time", is_transient=True)
    wrapped = next((argument for argument in error.args if isinstance(argument, BaseException)), None)
    if cause := wrapped or error.__cause__ or error.__context__:
        reason = _explain(cause)
        is_proxy = isinstance(error, requests.exceptions.ProxyError)
        return RequestError(f"the proxy: {reason}", is_transient=reason.is_transient) if is_proxy else reason
    return RequestError(getattr(error, "strerror", None) or str(error), is_transient=True)
