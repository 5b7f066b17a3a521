"""What is asked of a kind of value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

MAX_LITERAL_ITEMS, MAX_LITERAL_CHARACTERS = 100, 500

# The words for a part, with {} for the whole; the part; and a function that gives the whole with another in its place.
Part = tuple[str, Any, Callable[[Any], Any]]


class Context(NamedTuple):
    lengths: Sequence[tuple[int, str]]  # that an index may have to stay below, each with words for it
    is_arithmetic: bool  # the crash is a division's


class Oddity(NamedTuple):
    """The first four are those of a Variant."""

    finding: str
    oddity: str
    change: str
    remedy: str
    fixed: Any
    placebo: Any = None


class Kind:
    """By itself, it stands for any value about which nothing is known."""

    unit = "rows"

    def matches(self, value: Any) -> bool:
        return False

    def source(self, value: Any, writer: Writer) -> str:
        return writer.reduced(value)

    def shape(self, value: Any) -> Sequence[int]:
        return ()

    def lengths(self, value: Any) -> list[int]:
        """Those that an index into it must stay below."""
        return list(map(int, self.shape(value)))

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        raise NotImplementedError

    def simpler(self, value: Any) -> Iterator[Any]:
        """Values of the same shape that are shorter to write, the shortest first."""
        return iter(())

    def parts(self, value: Any) -> Iterator[Part]:
        return iter(())

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        return iter(())


def is_instance(value: object, module: str, *names: str) -> bool:
    """It imports nothing."""
    classes = (getattr(sys.modules.get(module), name, None) for name in names)
    return any(isinstance(each, type) and isinstance(value, each) for each in classes)


def emptiness(label: str, fixed: Any) -> Oddity:
    return Oddity(
        "empty-array", f"{label} is empty", f"with elements in {label}", f"skip the call when {label} is empty", fixed
    )


def layout(label: str, oddity: str, copy: str, fixed: Any) -> Oddity:
    """`copy` is the code that makes a plain copy."""
    return Oddity(
        "array-layout",
        f"{label} {oddity}",
        f"with a plain copy of {label}",
        f"pass a copy of {label}, made by `{copy}`",
        fixed,
    )


def read_only(label: str, fixed: Any) -> Oddity:
    oddity, change = f"{label} lies in a read-only mapping", f"with a writable copy of {label}"
    return Oddity("read-only-memory", oddity, change, f"copy {label} before the call", fixed)
