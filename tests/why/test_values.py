"""A value comes through saving, and being written as source, with all that may make it crash."""

import datetime
import io
import math
import os
import pathlib
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.calls.pickling import Pickler
from segvcatch.replay.values import kind_of, oddities_of
from segvcatch.replay.values.kind import Context
from segvcatch.replay.values.writer import write


def restored(value, folder):
    file = io.BytesIO()
    Pickler(file, 1 << 26, math.inf).dump(value)
    written, names, earlier = write(pickle.loads(file.getvalue()), "x", str(folder)), {}, os.getcwd()
    os.chdir(written.folder)
    try:
        exec("\n".join([*written.imports, f"x = {written.expression}", f"x{written.after}"]), names)
    finally:
        os.chdir(earlier)
    assert "segvcatch" not in written.expression + "".join(written.imports)
    return names["x"]


def oddities(value):
    return [odd.oddity for odd in oddities_of(value, "x", Context([(10, "y")], False))]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary()
NESTED = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner))


@given(NESTED)
def test_pythons_values(tmp_path_factory, value):
    assert repr(restored(value, tmp_path_factory.getbasetemp())) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        "(" * 9000 + "x",
        [0] * 500 + [1],
        list(range(900)),
        "ab\udce9" * 900,
        datetime.date(2020, 1, 2),
        pathlib.Path("a"),
        {1, 2},
        len,
    ],
    ids=lambda value: type(value).__name__,
)
def test_long_and_other_values(tmp_path, value):
    assert restored(value, tmp_path) == value


def test_ordinary_values_are_not_called_odd():
    assert oddities([(3, 3), -1, 0, "mean", [1.5, 2.5], {"padding": 0}]) == []
    assert oddities([0, 4, 10]) == []  # offsets, which end at the length
    assert oddities([0, 10, 4]) == ["x holds 10, which is out of range for y"]


@pytest.mark.wide
def test_arrays_keep_their_strides_alignment_order_and_mapping(tmp_path):
    import numpy

    table = numpy.arange(600.0).reshape(20, 30)
    numpy.save(tmp_path / "table.npy", table)
    unaligned = numpy.ndarray(3, "f8", bytearray(25), 1)
    arrays = [table[::-2, 3:9], table.T, table.astype(">i4"), unaligned, numpy.broadcast_to(table[0], (4, 30))]
    arrays += [
        table[:0],
        numpy.array([None, "a"]),
        numpy.zeros(2, "i4,f4"),
        numpy.array(2.5),
        table.astype("f4")[:2, :3] / 7,
    ]
    for array in arrays:
        copy = restored(array, tmp_path)
        assert (copy.dtype, copy.shape, copy.flags.aligned) == (array.dtype, array.shape, array.flags.aligned)
        assert copy.tolist() == array.tolist()
        assert not array.size or copy.strides == array.strides
    assert oddities(restored(numpy.load(tmp_path / "table.npy", "r"), tmp_path)) == ["x lies in a read-only mapping"]
    assert kind_of(table).take(table.T, 0, [slice(0, 2), slice(5, 6)]).flags.f_contiguous


@pytest.mark.wide
def test_tensors_keep_their_strides_storage_and_bad_indexes(tmp_path):
    import torch

    view = torch.arange(400.0).reshape(20, 20)[2:, ::3].t().requires_grad_()
    copy = restored(view, tmp_path)
    assert (copy.stride(), copy.requires_grad, copy.tolist()) == (view.stride(), True, view.tolist())
    released = torch.ones(4, 4, dtype=torch.bfloat16)
    released.untyped_storage().resize_(0)
    assert oddities(restored(released, tmp_path)) == ["the storage of x is smaller than its shape"]
    sparse = torch.sparse_coo_tensor([[1, 1 << 40]], [1.0, 2.0], (3,), is_coalesced=True, check_invariants=False)
    assert restored(sparse, tmp_path)._indices().tolist() == [[1, 1 << 40]]
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    assert torch.equal(restored(model, tmp_path)(torch.ones(3)), model(torch.ones(3)))


@pytest.mark.wide
def test_arrow_and_pandas_keep_their_chunks_offsets_and_gaps(tmp_path):
    import pandas
    import pyarrow

    column = pyarrow.chunked_array([pyarrow.array([1, None, 3, 4])[1:], [5]])
    table = pyarrow.table({"a": column, "b": [[1], [], [2], None]})
    copy = restored(table, tmp_path)
    assert copy.equals(table)
    assert [chunk.offset for chunk in copy["a"].chunks] == [1, 0]
    assert "column 'a' of x has several chunks" in oddities(table)
    assert oddities(restored(pyarrow.chunked_array([], "bool"), tmp_path)) == ["x is empty"]
    frame = pandas.DataFrame({"price": [1.5, math.nan], "day": pandas.to_datetime(["2020-01-01", "2020-01-02"])})
    assert restored(frame, tmp_path).equals(frame)
    assert "column 'price' of x holds NaN" in oddities(frame)
