"""The series and data frames of pandas, and the data frames of polars."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.replay.values.kind import MAX_LITERAL_ITEMS, Context, Kind, Oddity, Part, emptiness, is_instance

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

_MAX_COLUMNS = 16


def _pandas() -> Any:
    return sys.modules["pandas"]


def _has_plain_index(value: Any) -> bool:
    return bool(value.index.equals(_pandas().RangeIndex(len(value))) and value.index.name is None)


def _is_numpys(series: Any) -> bool:
    return is_instance(series.dtype, "numpy", "dtype")


def _take(value: Any, axis: int, spans: list[slice]) -> Any:
    taken = value.take([index for span in spans for index in range(value.shape[axis])[span]], axis=axis)
    return taken.reset_index(drop=True) if _has_plain_index(value) else taken


class Series(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "pandas", "Series")

    def source(self, value: Any, writer: Writer) -> str:
        if not (_has_plain_index(value) and _is_numpys(value)):
            return writer.pickled(value, is_opaque=False)
        name = "" if value.name is None else f", name={writer.source(value.name)}"
        return f"{writer.module('pandas')}.Series({writer.source(value.to_numpy(copy=True))}{name})"

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),)

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return _take(value, axis, spans)

    def parts(self, value: Any) -> Iterator[Part]:
        if _is_numpys(value) and len(value):
            yield "{}", value.to_numpy(copy=True), lambda data: _pandas().Series(data, value.index, name=value.name)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not len(value):
            yield emptiness(label, _pandas().Series([1], name=value.name).astype(value.dtype))
        elif value.dtype.kind != "f" and 0 < value.count() < len(value):
            oddity, change = f"{label} has missing values", f"with the missing values of {label} filled"
            yield Oddity(
                "none-input", oddity, change, f"fill or drop the missing values of {label}", value.ffill().bfill()
            )


class Frame(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "pandas", "DataFrame") and type(value) is _pandas().DataFrame

    def source(self, value: Any, writer: Writer) -> str:
        columns = dict(value.items()) if value.columns.is_unique and value.shape[1] <= _MAX_COLUMNS else {}
        is_plain = columns and _has_plain_index(value) and all(map(_is_numpys, columns.values()))
        if not is_plain or len(value) > MAX_LITERAL_ITEMS:
            return writer.pickled(value, is_opaque=False)
        arrays = {name: column.to_numpy(copy=True) for name, column in columns.items()}
        return f"{writer.module('pandas')}.DataFrame({writer.source(arrays)})"

    def shape(self, value: Any) -> Sequence[int]:
        return value.shape  # type: ignore[no-any-return]

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return _take(value, axis, spans)

    def parts(self, value: Any) -> Iterator[Part]:
        def rebuild(name: object, column: Any) -> Any:
            frame = value.copy()
            frame[name] = column
            return frame

        for name in value.columns if value.columns.is_unique and len(value) else ():
            yield f"column {name!r:.40} of {{}}", value[name], functools.partial(rebuild, name)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not len(value):
            yield emptiness(label, _pandas().DataFrame({name: [1] for name in value}).astype(value.dtypes))


class PolarsFrame(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "polars", "DataFrame")

    def source(self, value: Any, writer: Writer) -> str:
        columns = value.to_dict(as_series=False) if len(value) <= MAX_LITERAL_ITEMS else {}
        if not columns or sys.modules["polars"].DataFrame(columns).schema != value.schema:
            return writer.pickled(value, is_opaque=False)
        return f"{writer.module('polars')}.DataFrame({writer.source(columns)})"

    def shape(self, value: Any) -> Sequence[int]:
        return value.shape  # type: ignore[no-any-return]

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        if axis:
            return value.select([name for span in spans for name in value.columns[span]])
        return sys.modules["polars"].concat([value[span] for span in spans])
