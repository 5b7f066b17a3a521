"""Python's own values."""

from __future__ import annotations

import functools
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.replay.values import numbers
from segvcatch.replay.values.kind import MAX_LITERAL_ITEMS, Context, Kind, Oddity, Part, emptiness

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

_HUGE = (1 << 31) - 1
_LEAST_RUN = 16  # of equal items, that is written as a product
_SHORT_TEXT = 40  # such text is a name or an option, and not data
_MAX_LITERAL_TEXT = 400
_MAX_PARTS = 16
_MOST_AXES = 8  # a small negative number may count from the last one, or mean "all"
_AMOUNT = re.compile(
    r"(?i)size|stride|step|group|bins|count|num|\b[nk]\b|\bn_|width|height|len|window|period|channel|factor"
)


class Scalar(Kind):
    def matches(self, value: Any) -> bool:
        return value is None or value is ... or type(value) in (bool, int, float, complex)

    def source(self, value: Any, writer: Writer) -> str:
        is_spelled = not isinstance(value, (float, complex)) or math.isfinite(abs(value))
        return repr(value) if is_spelled else f"{type(value).__name__}({repr(value)!r})"

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if type(value) not in (int, float):
            return
        is_amount = bool(_AMOUNT.search(label))
        if isinstance(value, float) and not math.isfinite(value):
            finding, wanted = "non-finite-input", "finite"
        elif value == 0 and (context.is_arithmetic or is_amount):
            finding, wanted = "zero-input", "not 0"
        elif value < (0 if is_amount else -_MOST_AXES):
            finding, wanted = "odd-value", "positive"
        elif value >= _HUGE:
            finding, wanted = "odd-value", "of an ordinary size"
        else:
            return
        shown, fixed = "NaN" if value != value else f"{value:,}", type(value)(1)
        yield Oddity(
            finding,
            f"{label} is {shown}",
            f"with {label} set to {fixed}",
            f"check before the call that {label} is {wanted}",
            fixed,
        )


class Text(Kind):
    unit = "characters"

    def matches(self, value: Any) -> bool:
        return type(value) in (str, bytes, bytearray)

    def source(self, value: Any, writer: Writer) -> str:
        if isinstance(value, bytearray):
            return f"bytearray({self.source(bytes(value), writer)})"
        run = rf"(?s)(.)\1{{{_LEAST_RUN}}}"
        pattern: re.Pattern[Any] = re.compile(run) if isinstance(value, str) else re.compile(run.encode())
        pieces: list[str] = []
        end = 0
        while len(pieces) < _MAX_PARTS and (match := pattern.search(value, end, end + _MAX_LITERAL_TEXT)):
            pieces += [repr(value[end : match.start()])] * (match.start() > end)
            end = len(value) - len(value[match.start() :].lstrip(match[1]))
            pieces.append(f"{match[1]!r} * {end - match.start()}")
        pieces += [repr(value[end : end + _MAX_LITERAL_TEXT])] * (end < len(value) or not pieces)
        if len(text := " + ".join(pieces)) <= _MAX_LITERAL_TEXT:
            return text
        if isinstance(value, bytes):
            return writer.stored(".bin", value)
        return writer.stored(".txt", value.encode(errors="surrogatepass")) + ".decode(errors='surrogatepass')"

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),) if len(value) > _SHORT_TEXT else ()

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return value[:0].join(value[span] for span in spans)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not value:
            yield emptiness(label, "a" if isinstance(value, str) else type(value)(b"a"))


class Stream(Kind):
    """A file in memory is read again from its start."""

    unit = "characters"

    def matches(self, value: Any) -> bool:
        return type(value) in (io.StringIO, io.BytesIO)

    def source(self, value: Any, writer: Writer) -> str:
        return f"{writer.module('io')}.{type(value).__name__}({writer.source(value.getvalue())})"

    def shape(self, value: Any) -> Sequence[int]:
        return Text().shape(value.getvalue())

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return type(value)(Text().take(value.getvalue(), axis, spans))


class Items(Kind):
    unit = "items"

    def matches(self, value: Any) -> bool:
        return type(value) in (list, tuple)

    def source(self, value: Any, writer: Writer) -> str:
        def key(item: object) -> object:
            return (type(item), repr(item)) if Scalar().matches(item) or Text().matches(item) else object()

        def literal(items: list[Any]) -> str:
            text = ", ".join(map(writer.source, items))
            return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(items) == 1)})"

        runs = [list(run) for _, run in itertools.islice(itertools.groupby(value, key), MAX_LITERAL_ITEMS + 1)]
        if sum(len(run) if len(run) < _LEAST_RUN else 1 for run in runs) > MAX_LITERAL_ITEMS:
            return writer.pickled(value, is_opaque=False)
        pieces = []
        for is_long, some in itertools.groupby(runs, lambda run: len(run) >= _LEAST_RUN):
            if is_long:
                pieces += [f"{literal(run[:1])} * {len(run)}" for run in some]
            else:
                pieces.append(literal([item for run in some for item in run]))
        return " + ".join(pieces) or literal([])

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),) if isinstance(value, list) or len(value) > _MAX_PARTS else ()

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return type(value)(item for span in spans for item in value[span])

    def parts(self, value: Any) -> Iterator[Part]:
        def rebuild(index: int, item: object) -> Any:
            return type(value)([*value[:index], item, *value[index + 1 :]])

        for index, item in enumerate(value if len(value) <= _MAX_PARTS else ()):
            yield f"item {index} of {{}}", item, functools.partial(rebuild, index)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not value:
            yield emptiness(label, type(value)([1]))
        elif self.shape(value) and all(type(item) in (int, float) for item in value):
            yield from numbers.number_oddities(numbers.of_list(value), label, context)
        elif self.shape(value) and 0 < sum(item is None for item in value) < len(value):
            usual = next(item for item in value if item is not None)
            fixed = type(value)(usual if item is None else item for item in value)
            yield Oddity(
                "none-input",
                f"{label} holds None",
                f"with each None in {label} replaced",
                f"drop None from {label}",
                fixed,
            )


class Dictionary(Kind):
    unit = "items"

    def matches(self, value: Any) -> bool:
        return type(value) is dict

    def source(self, value: Any, writer: Writer) -> str:
        if len(value) > MAX_LITERAL_ITEMS:
            return writer.pickled(value, is_opaque=False)
        return "{" + ", ".join(f"{writer.source(key)}: {writer.source(item)}" for key, item in value.items()) + "}"

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),)

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return dict(Items().take(list(value.items()), axis, spans))

    def parts(self, value: Any) -> Iterator[Part]:
        def rebuild(key: object, item: object) -> Any:
            return {**value, key: item}

        for key, item in itertools.islice(value.items(), _MAX_PARTS):
            yield f"{key!r:.40} in {{}}", item, functools.partial(rebuild, key)
