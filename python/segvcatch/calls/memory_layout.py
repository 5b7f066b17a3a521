"""Where the elements of an array or a tensor lie."""

from __future__ import annotations

import mmap
import sys
from typing import Any


def reach(shape: Any, strides: Any, item_size: int) -> tuple[int, int]:
    """How far the elements lie below the first one, and how far they reach in all."""
    if 0 in shape:
        return 0, 0
    spans = [(length - 1) * step for length, step in zip(shape, strides)]
    return -sum(span for span in spans if span < 0), sum(map(abs, spans)) + item_size


def is_read_only_mapping(array: Any) -> bool:
    owner = array
    while (base := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        owner = base
    return isinstance(owner, mmap.mmap) and not owner.closed and memoryview(owner).readonly


def storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()


def storage_bytes(tensor: Any) -> int:
    storage = storage_of(tensor)
    return int(storage.size() * storage.element_size())


def is_released(tensor: Any) -> bool:
    """Whether its storage was resized to less than its elements need."""
    needed = (tensor.storage_offset() + reach(tensor.shape, tensor.stride(), 1)[1]) * tensor.element_size()
    return bool(tensor.numel() and needed > storage_bytes(tensor))


def is_dense(tensor: Any) -> bool:
    """Whether its storage, shape and strides are all there is to it."""
    torch = sys.modules["torch"]
    is_special = tensor.is_quantized or getattr(tensor, "is_nested", False)
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not is_special
