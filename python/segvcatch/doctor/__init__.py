"""What `segvcatch doctor` tries out. Each module has one subject, and gives its results as `Check`s."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]  # "failed" means that a crash would be lost
    detail: str
    advice: str | None = None
