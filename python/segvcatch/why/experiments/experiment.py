"""One change, and what it means if that ends the crash."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from segvcatch.why.setups import Setup


class Promise(IntEnum):
    NONE = 0  # the change cannot apply
    POSSIBLE = 1
    LIKELY = 2
    FIRST = 3  # even before `hunt`, which would show only what this cause leads to


class Experiment(NamedTuple):
    finding: str
    change: str  # such as "with the threads one at a time"
    changed: Setup
    condition: str  # ends the sentence that names the crash: "when `x` holds NaN"
    workaround: str  # with no capital and no full stop
    variables: Sequence[str] = ()  # that it changes
    # It is like the changed one in all but the cause, so it must still crash: in one run, or in every unchanged run.
    placebo: Setup | None = None
    is_partial: bool = False  # a crash with the change does not rule the cause out
    control: tuple[Setup, str] | None = None
