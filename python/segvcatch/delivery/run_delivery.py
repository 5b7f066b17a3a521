"""Sends what a recorder's journal holds to the destinations."""

from __future__ import annotations

from dataclasses import dataclass, field

from segvcatch._settings import Settings


@dataclass
class Delivered:
    notes: list[str] = field(default_factory=list)  # for the job's log
    pending: bool = False  # something is held, or worth another try


def deliver_run(journal_path: str, settings: Settings, deadline: float, is_last: bool) -> Delivered:
    return Delivered()
