"""Arrow's arrays, columns and tables."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.replay.values.kind import Context, Kind, Oddity, Part, emptiness, is_instance, layout

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

_MAX_LISTED = 5000  # turning more into Python's values takes too long
_MAX_CHUNKS = _MAX_COLUMNS = 16


def _arrow() -> Any:
    return sys.modules["pyarrow"]


def _type_source(kind: Any, writer: Writer) -> str:
    with contextlib.suppress(ValueError):
        if _arrow().type_for_alias(str(kind)) == kind:
            return repr(str(kind))
    return writer.reduced(kind)


def _one_element(kind: Any) -> Any:
    elements: list[object] = [1, True, "a", [], {}]
    for element in elements:
        with contextlib.suppress(Exception):
            return _arrow().array([element], kind)
    return _arrow().array([None], kind)


def _without_nulls(array: Any) -> Any:
    compute = importlib.import_module("pyarrow.compute")
    return compute.fill_null(
        array, (array.drop_null() if array.null_count < len(array) else _one_element(array.type))[0]
    )


def _nulls(label: str, fixed: Any) -> Oddity:
    remedy = f"fill or drop the nulls of {label} before the call"
    return Oddity("none-input", f"{label} holds nulls", f"with the nulls of {label} filled", remedy, fixed)


class Array(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "pyarrow", "Array")

    def source(self, value: Any, writer: Writer) -> str:
        if len(value) + value.offset > _MAX_LISTED or value.type.num_fields or _arrow().types.is_dictionary(value.type):
            return writer.pickled(value, is_opaque=False)
        items = value.to_pylist()
        listed = writer.source(items[:1] * value.offset + items)
        text = f"{writer.module('pyarrow')}.array({listed}, {_type_source(value.type, writer)})"
        return text + f"[{value.offset}:]" * bool(value.offset and items)

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),)

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return (
            value[spans[0]]
            if len(spans) == 1 and value.offset
            else _arrow().concat_arrays([value[span] for span in spans])
        )

    def parts(self, value: Any) -> Iterator[Part]:
        is_numeric = _arrow().types.is_floating(value.type) or _arrow().types.is_integer(value.type)
        if is_numeric and len(value) and not value.null_count:
            yield "{}", value.to_numpy(), lambda numbers: _arrow().array(numbers, value.type)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not len(value):
            yield emptiness(label, _one_element(value.type))
        elif value.offset:
            yield layout(
                label, "is a slice of a longer array", "pyarrow.concat_arrays([x])", _arrow().concat_arrays([value])
            )
        if value.null_count:
            yield _nulls(label, _without_nulls(value))


class Chunks(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "pyarrow", "ChunkedArray")

    def source(self, value: Any, writer: Writer) -> str:
        if value.num_chunks > _MAX_CHUNKS:
            return writer.pickled(value, is_opaque=False)
        chunks, kind = writer.source(value.chunks), _type_source(value.type, writer)
        return f"{writer.module('pyarrow')}.chunked_array({chunks}, {kind})"

    def shape(self, value: Any) -> Sequence[int]:
        return (len(value),)

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        chunks = [_arrow().concat_arrays([chunk]) for span in spans for chunk in value[span].chunks if len(chunk)]
        return _arrow().chunked_array(chunks, value.type)

    def parts(self, value: Any) -> Iterator[Part]:
        if value.num_chunks == 1 and len(value):
            yield "{}", value.chunk(0), lambda chunk: _arrow().chunked_array([chunk])

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not len(value):
            yield emptiness(label, _arrow().chunked_array([_one_element(value.type)]))
        elif value.num_chunks > 1:
            whole = _arrow().concat_arrays(value.chunks)
            yield layout(label, "has several chunks", ".combine_chunks()", whole)
            if value.null_count:
                yield _nulls(label, _arrow().chunked_array(map(_without_nulls, value.chunks)))


class Table(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "pyarrow", "Table")

    def source(self, value: Any, writer: Writer) -> str:
        if value.num_columns > _MAX_COLUMNS or len(set(value.column_names)) < value.num_columns:
            return writer.pickled(value, is_opaque=False)
        return f"{writer.module('pyarrow')}.table({writer.source(dict(zip(value.column_names, value.columns)))})"

    def shape(self, value: Any) -> Sequence[int]:
        return value.shape  # type: ignore[no-any-return]

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        if axis:
            return value.select([index for span in spans for index in range(value.num_columns)[span]])
        return _arrow().table([Chunks().take(column, 0, spans) for column in value.columns], schema=value.schema)

    def parts(self, value: Any) -> Iterator[Part]:
        for index, name in enumerate(value.column_names[:_MAX_COLUMNS] if len(value) else ()):
            yield f"column {name!r:.40} of {{}}", value.column(index), functools.partial(value.set_column, index, name)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not len(value):
            yield emptiness(
                label, _arrow().table([_one_element(field.type) for field in value.schema], schema=value.schema)
            )
