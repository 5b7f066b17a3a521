"""Makes text and values fit Sentry's limits."""

from __future__ import annotations

import json
import math
import re
from itertools import islice
from typing import Any

from segvcatch.format.model import Scalar
from segvcatch.format.printable import printable

Json = dict[str, Any]

NAME_BYTES, PATH_BYTES, TAG_BYTES, MESSAGE_BYTES = 256, 256, 200, 1000
_CONTEXT_BYTES = 7000  # Sentry trims a context at 8 KB


def to_bytes(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def nonempty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def one_line(value: object, limit: int) -> str | None:
    """One line of at most `limit` bytes. Escaping also removes lone surrogates, which Sentry rejects as bad JSON."""
    if value is None:
        return None
    data = printable(str(value)[: limit + 1]).encode()
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def tag_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:-]", "_", name)[:32] or "_"


def context_values(values: dict[str, Scalar], count: int) -> Json:
    def plain(value: Scalar) -> Scalar:
        is_huge = isinstance(value, int) and abs(value) >= 1 << 63
        is_text = isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value))
        return one_line(value, MESSAGE_BYTES) if is_text or is_huge else value

    kept, room = {}, _CONTEXT_BYTES
    for name, value in islice(values.items(), count):
        pair = {one_line(name, 100) or "_": plain(value)}
        if (size := len(to_bytes(pair))) <= room:
            kept.update(pair)
            room -= size
    return kept
