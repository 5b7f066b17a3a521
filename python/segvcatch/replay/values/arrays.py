"""NumPy's arrays and numbers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.calls.memory_layout import is_read_only_mapping, reach
from segvcatch.phrases import count
from segvcatch.replay.values import built_in, numbers
from segvcatch.replay.values.kind import (
    MAX_LITERAL_CHARACTERS,
    MAX_LITERAL_ITEMS,
    Context,
    Kind,
    Oddity,
    Part,
    emptiness,
    is_instance,
    layout,
    read_only,
)

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

_PLAIN = (type(None), bool, int, float, str, bytes)


def _numpy() -> Any:
    return sys.modules["numpy"]


class Array(Kind):
    def matches(self, value: Any) -> bool:
        is_array = is_instance(value, "numpy", "ndarray") and type(value) in (_numpy().ndarray, _numpy().memmap)
        return is_array or is_instance(value, "numpy", "number", "bool_", "dtype")

    def source(self, value: Any, writer: Writer) -> str:
        numpy = writer.module("numpy")
        if not isinstance(value, _numpy().ndarray):
            if isinstance(value, _numpy().dtype):
                return f"{numpy}.dtype({_dtype(value)})"
            return f"{numpy}.{type(value).__name__}({writer.source(value.item())})"
        if not (
            value.flags.aligned and (value.flags.c_contiguous or value.flags.f_contiguous or value.dtype.hasobject)
        ):
            return self._strided(value, writer)
        is_mapped, shape, dtype = is_read_only_mapping(value), value.shape, _dtype(value.dtype)
        order = ", order='F'" * (not value.flags.c_contiguous)
        if not value.size:
            return f"{numpy}.empty({shape}, {dtype})"
        if value.dtype.kind in "biufcSUO" and value.dtype.char not in "gG" and not is_mapped:
            if (
                value.dtype.hasobject
                and value.size <= MAX_LITERAL_ITEMS
                and all(type(item) in _PLAIN for item in value.flat)
            ):
                return f"{numpy}.array({writer.source(value.tolist())}, object)"
            if not value.dtype.hasobject and value.size > 1 and (value == (first := value.flat[0].item())).all():
                start = (
                    f"zeros({shape}"
                    if first == 0
                    else f"ones({shape}"
                    if first == 1
                    else f"full({shape}, {writer.source(first)}"
                )
                return f"{numpy}.{start}, {dtype}{order})"
            is_few = value.size <= MAX_LITERAL_ITEMS and not value.dtype.hasobject
            if is_few and len(listed := writer.source(_listed(value))) <= MAX_LITERAL_CHARACTERS:
                return f"{numpy}.array({listed}, {dtype}{order})"
        if value.dtype.hasobject:
            return writer.pickled(value, is_opaque=False)
        name, path = writer.file(".npy")
        _numpy().save(path, value)
        return f"{numpy}.load({name!r}{', mmap_mode=' + repr('r') if is_mapped else ''})"

    def _strided(self, value: Any, writer: Writer) -> str:
        numpy = _numpy()
        below, size = reach(value.shape, value.strides, value.itemsize)
        offset = below + (not value.flags.aligned)
        is_whole_items = value.flags.aligned and not any(step % value.itemsize for step in value.strides)
        memory = numpy.zeros(size // value.itemsize, value.dtype) if is_whole_items else numpy.zeros(size + 1, "uint8")
        numpy.ndarray(value.shape, value.dtype, memory, offset, value.strides)[...] = value
        place = f"buffer={writer.source(memory)}, offset={offset}, strides={value.strides}"
        return f"numpy.ndarray({value.shape}, {_dtype(value.dtype)}, {place})"

    def shape(self, value: Any) -> Sequence[int]:
        return value.shape if isinstance(value, _numpy().ndarray) else ()

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        pieces = [value[(slice(None),) * axis + (span,)] for span in spans]
        if len(pieces) == 1 and not value.flags.forc:
            return pieces[0]
        joined = _numpy().concatenate(pieces, axis).astype(value.dtype, order="C" if value.flags.c_contiguous else "F")
        return _mapped(joined) if is_read_only_mapping(value) else joined

    def simpler(self, value: Any) -> Iterator[Any]:
        if self.shape(value) and value.dtype.kind in "biufc":
            yield from (_numpy().full_like(value, number, subok=False) for number in (1, 0))
            yield from [value.round(2)] if value.dtype.kind == "f" else []

    def parts(self, value: Any) -> Iterator[Part]:
        if isinstance(value, _numpy().number):
            yield "{}", value.item(), type(value)
        elif self.shape(value) and value.dtype.hasobject and value.ndim == 1 and value.size:
            yield "{}", value.tolist(), lambda items: _numpy().array(items, object)

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if not isinstance(value, _numpy().ndarray):
            return
        if not value.size:
            filling = int(value.dtype.kind not in "iu" or context.is_arithmetic)  # 0 is the one sure index
            yield emptiness(label, _numpy().full([length or 1 for length in value.shape], filling, value.dtype))
            return
        plain = _numpy().array(value, value.dtype.newbyteorder("="), order="C")
        if is_read_only_mapping(value):
            yield read_only(label, plain)
        if value.ndim == 0:
            scalars = built_in.Scalar().oddities(value.item(), label, context)
            yield from (odd._replace(fixed=_numpy().array(odd.fixed, value.dtype)) for odd in scalars)
        elif value.dtype.kind in "ifc" or (value.dtype.kind == "u" and value.itemsize > 1):
            found = numbers.of_array(value, value.dtype.kind in "iu", lambda: _numpy().array(value))
            yield from numbers.number_oddities(found, label, context)
        if value.ndim == 2 and value.dtype.kind == "f" and _numpy().isfinite(value).all():
            yield from _repeated_rows(plain, label)
        traits = {
            "is not aligned": value.flags.aligned,
            "has the other byte order": value.dtype.isnative,
            f"is not contiguous (its strides are {value.strides})": value.flags.c_contiguous,
        }
        for oddity in [words for words, is_usual in traits.items() if not is_usual][:1]:
            yield layout(label, oddity, f"numpy.array(x, {_dtype(plain.dtype)}, order='C')", plain)


def _repeated_rows(points: Any, label: str) -> Iterator[Oddity]:
    """Trees and hulls cannot tell equal points apart."""
    numpy = _numpy()
    distinct = len(numpy.unique(points, axis=0))
    if distinct * 2 <= len(points):
        noise = (numpy.random.default_rng(0).random(points.shape) * (abs(points).max() or 1) / 100).astype(points.dtype)
        oddity = f"{label} has only {count(distinct, 'distinct row')} among {len(points):,}"
        remedy = f"drop the repeated rows of {label}, and skip the call if few are left"
        yield Oddity(
            "odd-value", oddity, f"with the rows of {label} made distinct", remedy, points + noise, points + noise[0]
        )


def _dtype(dtype: Any) -> str:
    return repr(dtype.descr if dtype.names else dtype.name if dtype.isnative and dtype.kind in "biufcO" else dtype.str)


def _listed(value: Any) -> Any:
    """A float32 is written with its own few digits."""
    return (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()


def _mapped(value: Any) -> Any:
    import tempfile

    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        _numpy().save(file.name, value)
        return _numpy().load(file.name, mmap_mode="r")
