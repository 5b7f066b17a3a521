"""Sparse matrices and tensors. They are written from their parts, whose faults a library's checks would refuse."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from segvcatch.replay.values.kind import Kind, Part, is_instance

if TYPE_CHECKING:
    from segvcatch.replay.values.writer import Writer


class SparseTensor(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "torch", "Tensor") and value.is_sparse

    def source(self, value: Any, writer: Writer) -> str:
        parts = f"{writer.source(value._indices())}, {writer.source(value._values())}, {tuple(value.shape)}"
        return f"torch.sparse_coo_tensor({parts}){'._coalesced_(True)' * value.is_coalesced()}"

    def lengths(self, value: Any) -> list[int]:
        return list(value.shape)

    def parts(self, value: Any) -> Iterator[Part]:
        def build(indices: Any, values: Any) -> Any:
            return (
                sys.modules["torch"].sparse_coo_tensor(indices, values, value.shape)._coalesced_(value.is_coalesced())
            )

        yield "the index tensor of {}", value._indices(), lambda indices: build(indices, value._values())
        yield "{}", value._values(), lambda values: build(value._indices(), values)


class SparseMatrix(Kind):
    def matches(self, value: Any) -> bool:
        return is_instance(value, "scipy.sparse", "csr_matrix", "csc_matrix", "csr_array", "csc_array")

    def source(self, value: Any, writer: Writer) -> str:
        parts = writer.source((value.data, value.indices, value.indptr))
        return f"{writer.module('scipy.sparse')}.{type(value).__name__}({parts}, shape={value.shape})"

    def lengths(self, value: Any) -> list[int]:
        return list(value.shape)

    def parts(self, value: Any) -> Iterator[Part]:
        def rebuilt(**part: Any) -> Any:
            vars(matrix := copy.copy(value)).update(part)
            return matrix

        yield "the index array of {}", value.indices, lambda indices: rebuilt(indices=indices)
        yield "{}", value.data, lambda data: rebuilt(data=data)
