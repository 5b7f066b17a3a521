"""What is said of a symptom."""

from __future__ import annotations

from typing import NamedTuple


class Description(NamedTuple):
    summary: str
    evidence: list[str]
    advice: str
    command: str | None = None  # the sentence that names what to run next; None if the symptom explains itself
    is_certain: bool = True
