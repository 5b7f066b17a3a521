"""Reads the times of a dump."""

from __future__ import annotations

import contextlib
import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from segvcatch.format.model import Dump, SoftError

if TYPE_CHECKING:
    from datetime import datetime

_AS_CAPTURED = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", re.ASCII)


@lru_cache(maxsize=32)  # several parts of a triage ask for the same few times of a dump
def seconds(text: str | None) -> float | None:
    """The moment that an ISO 8601 date or time names, in UTC unless it says otherwise; None if it names none."""
    moment = _in_utc(text) if text else None
    return moment.timestamp() if moment else None


def time_text(moment: float) -> str:
    """The form in which the capture writes a time."""
    whole, fraction = divmod(round(moment * 1e6), 10**6)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(whole))}.{fraction:06}Z"


def _in_utc(text: str) -> datetime | None:
    from datetime import datetime, timezone  # late, since most reporters never need it

    if _AS_CAPTURED.fullmatch(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(f"{text[:-1]}+00:00")
    # Before Python 3.11, fromisoformat knows no Z, takes only 3 or 6 decimals, and wants the offset as +HH:MM.
    text = re.sub(r" ?(?:Z|UTC|GMT)$", "+00:00", text.strip().upper())
    text = re.sub(r"[.,](\d+)", lambda match: f".{match[1][:6]:0<6}", text)
    text = re.sub(r"(:[\d.]+) ?([+-]\d\d):?(\d\d)?$", lambda match: f"{match[1]}{match[2]}:{match[3] or '00'}", text)
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def normalize_times(dump: Dump) -> None:
    """Spell every time as the capture does, in UTC, so that all who use the dump may sort and slice them as text.

    Databases and PowerShell rewrite the times of JSON that passes through them, often in the local zone.
    """
    unreadable: list[str] = []

    def normal(text: str) -> str:
        if not text or _AS_CAPTURED.fullmatch(text):
            return text
        if moment := _in_utc(text):
            return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
        unreadable.append(text)
        return ""

    dump.time = normal(dump.time)
    dump.event.end_time = normal(dump.event.end_time or "") or None
    dump.process.armed_time = normal(dump.process.armed_time or "") or None
    for breadcrumb in dump.breadcrumbs:
        breadcrumb.time = normal(breadcrumb.time)
    for source in dump.sources:
        source.time = normal(source.time or "") or None
    for module in dump.modules:
        module.file_time = normal(module.file_time or "") or None
    if unreadable:
        message = f"times that are not in ISO 8601 are left out, such as {unreadable[0][:40]!a}"
        dump.soft_errors.append(SoftError("read", message))
