"""torch's dense tensors."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.calls.memory_layout import is_dense, is_released, reach, storage_bytes
from segvcatch.replay.values import numbers
from segvcatch.replay.values.kind import (
    MAX_LITERAL_CHARACTERS,
    MAX_LITERAL_ITEMS,
    Context,
    Kind,
    Oddity,
    emptiness,
    is_instance,
    layout,
)

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer


def _torch() -> Any:
    return sys.modules["torch"]


def _like(tensor: Any, data: Any) -> Any:
    if isinstance(tensor, _torch().nn.Parameter):
        return _torch().nn.Parameter(data, tensor.requires_grad)
    return data.requires_grad_(tensor.requires_grad)


class Tensor(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "torch", "dtype") or (is_instance(value, "torch", "Tensor") and is_dense(value))

    def source(self, value: Any, writer: Writer) -> str:
        writer.module("torch")
        if isinstance(value, _torch().dtype):
            return str(value)
        shape, data = tuple(value.shape), value.detach()
        if is_released(value):
            writer.follow_with(f".untyped_storage().resize_({storage_bytes(value)})")
            data = data.new_ones(shape)
        if data.is_contiguous():
            text = self._contiguous(data, writer)
        else:
            flat = data.as_strided([reach(shape, data.stride(), 1)[1]], [1])
            text = f"{self._contiguous(flat, writer)}.as_strided({shape}, {data.stride()})"
        if isinstance(value, _torch().nn.Parameter):
            return f"torch.nn.Parameter({text}{', False' * (not value.requires_grad)})"
        return text + ".requires_grad_()" * bool(value.requires_grad)

    def _contiguous(self, data: Any, writer: Writer) -> str:
        shape, device = tuple(data.shape), str(data.device)
        traits = f", dtype={data.dtype}" * (data.dtype != _torch().float32) + f", device={device!r}" * (device != "cpu")
        if not data.numel() or device == "meta":
            return f"torch.empty({shape}{traits})"
        if data.numel() > 1 and (data == (first := data.reshape(-1)[0].item())).all():
            start = {0: f"zeros({shape}", 1: f"ones({shape}"}.get(first, f"full({shape}, {writer.source(first)}")
            return f"torch.{start}{traits})"
        if data.numel() <= MAX_LITERAL_ITEMS:
            listed = _rounded(data.tolist()) if data.dtype == _torch().float32 else data.tolist()
            is_same = bool(((_torch().tensor(listed, dtype=data.dtype) == data.cpu()) | (data != data).cpu()).all())
            if len(text := writer.source(listed if is_same else data.tolist())) <= MAX_LITERAL_CHARACTERS:
                return f"torch.tensor({text}{traits})"
        name, path = writer.file(".pt")
        _torch().save(data.clone(), path)
        return f"torch.load({name!r})"

    def shape(self, value: Any) -> Sequence[int]:
        return () if isinstance(value, _torch().dtype) or is_released(value) else value.shape

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        pieces = [value.detach()[(slice(None),) * axis + (span,)] for span in spans]
        return _like(value, pieces[0] if len(pieces) == 1 and not value.is_contiguous() else _torch().cat(pieces, axis))

    def simpler(self, value: Any) -> Iterator[Any]:
        if self.shape(value):
            yield from (_like(value, _torch().full_like(value, number)) for number in (1, 0))
            yield from [_like(value, (value.detach() * 100).round() / 100)] if value.is_floating_point() else []

    def oddities(self, value: Any, label: str, context: Context) -> Iterator[Oddity]:
        if isinstance(value, _torch().dtype):
            return
        data = value.detach()
        if is_released(value):
            oddity, change = f"the storage of {label} is smaller than its shape", f"with a storage that fits {label}"
            remedy = f"find the `resize_` that left {label} so, and restore its storage before the call"
            yield Oddity("dangling-buffer", oddity, change, remedy, _like(value, data.new_ones(data.shape)))
        elif not data.numel():
            filling = int(data.is_floating_point() or context.is_arithmetic)  # 0 is the one sure index
            yield emptiness(label, _like(value, data.new_full([length or 1 for length in data.shape], filling)))
        else:
            if data.dtype not in (_torch().bool, _torch().uint8):
                is_integer = not (data.is_floating_point() or data.is_complex())
                found = numbers.of_array(data, is_integer, data.clone, lambda copy: _like(value, copy))
                yield from numbers.number_oddities(found, label, context)
            if not data.is_contiguous():
                oddity = f"is not contiguous (its strides are {data.stride()})"
                yield layout(label, oddity, ".contiguous()", _like(value, data.contiguous()))


def _rounded(item: Any) -> Any:
    """A float32 is written with its own few digits."""
    return list(map(_rounded, item)) if isinstance(item, list) else float(f"{item:.7g}")
