"""What is said of a symptom."""

from __future__ import annotations

from typing import NamedTuple


class Description(NamedTuple):
    summary: str
    evidence: list[str]
    advice: str
    command: str | None = None  # the sentence that names what to run next; None if the symptom explains itself
    is_certain: bool = True
    usual_cause: str = ""  # a sentence that takes the command's place, unless a fact points to another cause
