"""A value as `segvcatch why` handles it: Python source that makes it."""

from __future__ import annotations

import math
from typing import NamedTuple


class Value(NamedTuple):
    expression: str
    imports: list[str]
    after: str  # what must follow its name in a statement of its own, or nothing
    folder: str  # that holds the files which the expression reads
    files: list[str]
    shape: list[int]  # empty if it cannot be cut
    lengths: list[int]  # that an index into it must stay below
    unit: str  # what its first axis counts
    is_opaque: bool  # a pickle hides what it is

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Variant(NamedTuple):
    """A value without something that is odd about it."""

    finding: str
    oddity: str  # such as "`x` holds NaN"
    change: str  # such as "with the NaNs of `x` replaced"
    remedy: str
    fixed: Value
    placebo: Value | None  # changed in the same way, and still odd
