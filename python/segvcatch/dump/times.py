"""Converts between a dump's times and seconds since the epoch."""

from __future__ import annotations

import re


def seconds(text: str | None) -> float | None:
    """The moment that an ISO 8601 date or time names, in UTC unless it says otherwise; None if it names none."""
    from datetime import datetime, timezone  # late, since most reporters never need it

    # Before Python 3.11, fromisoformat knows no Z and takes only 3 or 6 decimals.
    text = re.sub(r"\.(\d+)", lambda match: f".{match[1][:6]:0<6}", text or "").upper().replace("Z", "+00:00")
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None
