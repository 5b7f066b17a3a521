"""Says why a process crashed."""

from __future__ import annotations

from segvcatch.dump.model import Dump


def diagnose(dump: Dump) -> None:
    """Set `dump.findings`, best first."""
