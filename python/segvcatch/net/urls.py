"""The login that a URL may hold, and the proxy through which it is reached."""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import re
from urllib.parse import unquote_to_bytes, urlsplit


def split_login(url: str) -> tuple[str, str]:
    """`url` without its `user:password@`, and that login."""
    match = re.match(r"(\w+://)([^/?#]*)@", url)
    return (match[1] + url[match.end() :], match[2]) if match else (url, "")


def basic_authorization(login: str, header: str = "Authorization") -> dict[str, str]:
    """The header for a login from `split_login`, or none if it is empty."""
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return {header: f"Basic {base64.b64encode(pair).decode()}"} if login else {}


def ip_address_of(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return None


def proxy_for(url: str) -> str | None:
    """The proxy that http_proxy or https_proxy names for `url`, unless no_proxy exempts it."""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies, address = urlsplit(url), getproxies(), ip_address_of(url)
    if not (proxy := proxies.get(parts.scheme)) or proxy_bypass(parts.netloc):
        return None
    for entry in proxies.get("no", "").split(","):  # urllib knows no ranges
        with contextlib.suppress(ValueError):
            if address and address in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
