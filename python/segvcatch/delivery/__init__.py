"""Sends dumps and verdicts to the places that the user named, and keeps the dump folder within its limits.

A destination is one module with a `connect(url, settings)`, and a line in SCHEMES. Each is imported only when it is
used, since the reporter runs while a process waits to die.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segvcatch._settings import Settings
    from segvcatch.delivery.destination import Destination

SCHEMES = {"https": "http", "http": "http", "s3": "s3", "file": "shared_folder"}


def destinations(settings: Settings) -> list[Destination]:
    """The destinations that `settings` name. Nothing is contacted yet."""
    named = {"sentry": settings.sentry_dsn} if settings.sentry_dsn else {}
    if settings.upload_url:
        named[SCHEMES[settings.upload_url.partition(":")[0].lower()]] = settings.upload_url
    if settings.otlp_url:
        named["otlp"] = settings.otlp_url
    return [importlib.import_module(f"{__name__}.{name}").connect(url, settings) for name, url in named.items()]
