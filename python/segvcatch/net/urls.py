"""The login that a URL may hold."""

from __future__ import annotations

import base64
import re
from urllib.parse import unquote_to_bytes


def split_login(url: str) -> tuple[str, str]:
    """`url` without its `user:password@`, and that login."""
    match = re.match(r"(\w+://)([^/?#]*)@", url)
    return (match[1] + url[match.end() :], match[2]) if match else (url, "")


def basic_authorization(login: str) -> dict[str, str]:
    """The header for a login from `split_login`, or none if it is empty."""
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"} if login else {}
