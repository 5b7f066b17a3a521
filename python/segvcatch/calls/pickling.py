"""Pickles a value as it lies in memory. The usual pickles of arrays lose their strides, or read past their storage.

Saved calls name the `rebuild_` functions, so those keep their names and parameters.
"""

from __future__ import annotations

import ctypes
import mmap
import pickle
import sys
import tempfile
import time
from typing import Any, BinaryIO

import cloudpickle

from segvcatch.calls import packages
from segvcatch.calls.memory_layout import is_dense, is_read_only_mapping, is_released, reach, storage_bytes, storage_of

PROTOCOL = 5
_LARGEST_ALIGNMENT = 64


class TooLarge(Exception):
    pass


class _LimitedFile:
    def __init__(self, file: BinaryIO, room: int) -> None:
        self._file, self.room = file, room

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.room -= len(view)
        if self.room < 0:
            raise TooLarge
        while view:
            view = view[self._file.write(view) :]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The job's own classes and functions go by value, so that loading imports nothing of the job."""

    def __init__(self, file: BinaryIO, room: int, deadline: float) -> None:
        self._file, self._deadline = _LimitedFile(file, room), deadline
        self.devices: set[str] = set()  # whose tensors were saved without their values
        super().__init__(self._file, PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        module = getattr(value, "__module__", None) if callable(value) else None
        if isinstance(module, str) and module in sys.modules and not packages.is_importable(module):
            cloudpickle.register_pickle_by_value(sys.modules[module])
        if isinstance(value, ctypes.CDLL):
            raise pickle.PicklingError("its handle would be saved as a number")
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy and type(value) in (numpy.ndarray, numpy.memmap) and value.size and not value.dtype.hasobject:
            return self._array(value)
        if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            if value.is_sparse:
                return rebuild_sparse, (value._indices(), value._values(), tuple(value.shape), value.is_coalesced())
            if is_dense(value):
                return self._tensor(value, isinstance(value, torch.nn.Parameter))
        return super().reducer_override(value)

    def _memory(self, address: int, size: int) -> pickle.PickleBuffer:
        if size > self._file.room:
            raise TooLarge
        return pickle.PickleBuffer((ctypes.c_char * size).from_address(address) if size else bytearray())

    def _array(self, array: Any) -> Any:
        is_mapped = is_read_only_mapping(array)
        below, size = reach(array.shape, array.strides, array.itemsize)
        if size > self._file.room >= array.nbytes:  # such as one column of a large table
            array = array.copy()
            below, size = 0, array.nbytes
        start = array.__array_interface__["data"][0] - below
        place = below, start % _LARGEST_ALIGNMENT, array.flags.writeable, is_mapped
        return rebuild_array, (self._memory(start, size), array.shape, array.dtype, array.strides, *place)

    def _tensor(self, tensor: Any, is_parameter: bool) -> Any:
        device, item = str(tensor.device), tensor.element_size()
        size = reach(tensor.shape, [step * item for step in tensor.stride()], item)[1]
        held, is_whole = storage_bytes(tensor), not is_released(tensor)
        if device not in ("cpu", "meta"):
            self.devices.add(device)
        memory = self._memory(tensor.data_ptr(), size if is_whole and device == "cpu" else 0)
        traits = tensor.dtype, device, tensor.requires_grad, is_parameter
        return rebuild_tensor, (memory, tuple(tensor.shape), tensor.stride(), None if is_whole else held, *traits)


def rebuild_array(
    memory: bytes,
    shape: tuple[int, ...],
    dtype: Any,
    strides: tuple[int, ...],
    offset: int,
    misalignment: int,
    is_writable: bool,
    is_mapped: bool,
) -> Any:
    import numpy

    with tempfile.TemporaryFile() as file:
        file.write(bytes(misalignment))
        file.write(memory)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ if is_mapped else mmap.ACCESS_COPY)
    array = numpy.ndarray(shape, dtype, memoryview(mapping), misalignment + offset, strides)
    array.flags.writeable = is_writable and not is_mapped
    return array


def rebuild_tensor(
    memory: bytes,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    bytes_left: int | None,
    dtype: Any,
    device: str,
    requires_grad: bool,
    is_parameter: bool,
) -> Any:
    """`bytes_left` is the size of a storage that is too small for the tensor."""
    import torch

    flat = torch.zeros(reach(shape, strides, 1)[1], dtype=dtype, device=device)
    if memory:
        ctypes.memmove(flat.data_ptr(), bytes(memory), len(memory))
    tensor = flat.as_strided(shape, strides)
    tensor = torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
    if bytes_left is not None:
        storage_of(tensor).resize_(bytes_left // storage_of(tensor).element_size())
    return tensor


def rebuild_sparse(indices: Any, values: Any, shape: tuple[int, ...], is_coalesced: bool) -> Any:
    import torch

    return torch.sparse_coo_tensor(indices, values, shape)._coalesced_(is_coalesced)
