"""The tensors of TensorFlow, JAX and Paddle, by way of NumPy."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from segvcatch.replay.values.arrays import Array
from segvcatch.replay.values.kind import Kind, Part, is_instance

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer

# By package: the class, and the function that makes one of an array.
_LIBRARIES = {"tensorflow": ("Tensor", "constant"), "jax": ("Array", "numpy.array"), "paddle": ("Tensor", "to_tensor")}


def _library(value: object) -> str:
    return next((name for name, (kind, _) in _LIBRARIES.items() if is_instance(value, name, kind)), "")


def _array(value: Any) -> Any:
    return sys.modules["numpy"].array(value)


def _like(value: Any, array: Any) -> Any:
    return operator.attrgetter(_LIBRARIES[_library(value)][1])(sys.modules[_library(value)])(array)


class OtherTensor(Kind):
    def matches(self, value: Any) -> bool:
        return bool(_library(value))

    def source(self, value: Any, writer: Writer) -> str:
        return f"{writer.module(_library(value))}.{_LIBRARIES[_library(value)][1]}({writer.source(_array(value))})"

    def shape(self, value: Any) -> Sequence[int]:
        return tuple(value.shape)

    def take(self, value: Any, axis: int, spans: list[slice]) -> Any:
        return _like(value, Array().take(_array(value), axis, spans))

    def simpler(self, value: Any) -> Iterator[Any]:
        return (_like(value, array) for array in Array().simpler(_array(value)))

    def parts(self, value: Any) -> Iterator[Part]:
        yield "{}", _array(value), lambda array: _like(value, array)
