"""Reaches for each destination that is set, and sends it nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from segvcatch._settings import Settings
from segvcatch.delivery import destinations
from segvcatch.delivery.destination import SendError
from segvcatch.delivery.webhook import Webhook
from segvcatch.doctor import Check
from segvcatch.net import background

_SECONDS = 10


def check_destinations(settings: Settings) -> Iterator[Check]:
    for place in destinations(settings):
        yield _check(place.kind, place.label, place.probe)
    if settings.notify_url:
        webhook = Webhook(settings.notify_url)
        yield _check("webhook", webhook.label, webhook.probe)


def _check(name: str, label: str, probe: Callable[[float], str]) -> Check:
    try:
        return Check(name, "ok", f"{label}: {background.call_within(_SECONDS, partial(probe, _SECONDS))}")
    except TimeoutError:
        error = SendError("no answer in time", "transient")
    except SendError as refusal:
        error = refusal
    # Any other reason says what to change.
    advice = "Check the address, and that this host may reach it, if need be through https_proxy."
    return Check(name, "warning", f"{label}: {error}", advice if error.scope == "transient" else None)
