"""What is odd in the failing call's inputs: the summary of an array's elements, and the class of a number."""

import json

import pytest

from support.crashing import crashing_thread
from support.native import python_frames

# Crashes with each value as a local of a module, after printing what its own library says of it.
MAKE_AND_CRASH = """
    import json
    made = {{name: eval(source) for name, source in {sources!r}.items()}}
    print(json.dumps({{name: account(value) for name, value in made.items()}}), flush=True)
    exec("fault()", {{"fault": lib.fault}}, made)
"""
NUMPY = """
    import numpy as np
    nan, inf = float("nan"), float("inf")
    def summary(array):
        if array.dtype.kind in "iu":
            return {"read": array.size, "minimum": int(array.min()), "maximum": min(int(array.max()), 2**63 - 1)}
        counts = {"nan": int(np.isnan(array).sum()), "infinite": int((np.isinf(array) & ~np.isnan(array)).sum())}
        return {"read": array.size, **{name: count for name, count in counts.items() if count}}
    def spoiled(size, *places):
        array = np.ones(size)
        array[list(places)] = nan
        return array
    def account(array):
        return summary(array)
"""
ARRAYS = {
    **{f"of_{kind}": f"np.array([1, nan, -inf, inf, -0.0], {kind!r})" for kind in ("f2", "f4", "f8", ">f2", ">f8")},
    **{f"of_{kind}": f"np.array([1j, complex(1, nan), complex(-inf, 2)], {kind!r})" for kind in ("c8", "c16", ">c8")},
    **{f"of_{kind}": f"np.array([5, -7, 100], {kind!r})" for kind in ("i1", "i2", "i4", "i8", ">i4")},
    **{f"of_{kind}": f"np.array([5, -1]).astype({kind!r})" for kind in ("u2", "u4", "u8", ">u2")},
    "one_in_many": "spoiled(400_000, 212_345)",
    "strided": "np.arange(6000).reshape(10, 20, 30)[::-2, 3:9, 1::7].transpose(2, 0, 1)",
    "far_apart": "np.arange(40_000).reshape(4, -1)[:, 5]",
    "broadcast": "np.broadcast_to(spoiled(3, 1), (10**4, 3))",
    "windows": "np.lib.stride_tricks.sliding_window_view(spoiled(50, 9), 4)",
    "unaligned": "np.frombuffer(b'x' + spoiled(2000, 510, 511, 512).tobytes(), offset=1)",
    "odd_scalar": "np.array(-100)",
}


def locals_of(crash, thread=None):
    frame = python_frames(thread or crashing_thread(crash.raw))[0]
    return {local["name"]: local for local in frame["locals"]}


def captured_and_said(die, prelude, sources):
    crash = die(MAKE_AND_CRASH.format(sources=sources), before=prelude)
    assert crash.status == -11, crash.stderr
    return locals_of(crash), json.loads(crash.stdout)


def elements_of(found):
    return {name: local["elements"] for name, local in found.items() if "elements" in local}


def test_a_number_is_classified_only_if_it_is_odd_and_no_secret(die):
    crash = die("""
        a, b, c, d, e, f, g = float("nan"), -1e999, -3, 0.0, 2**31, 10**40, -(10**40)
        plain, fraction, flag, api_key = 2**31 - 1, 0.5, False, -1
        lib.fault()
    """)
    found = {name: local["number"] for name, local in locals_of(crash).items() if "number" in local}
    assert found == dict(zip("abcdefg", ["nan", "infinite", "negative", "zero", "huge", "huge", "negative"]))


@pytest.mark.wide
def test_numpys_scalars_are_classified(die):
    said = {"float16('nan')": "nan", "float32('inf')": "infinite", "float64(-1)": "negative", "int8(-1)": "negative"}
    said |= {"uint16(0)": "zero", "uint64(2**63)": "huge", "float16(60000)": None, "uint8(255)": None}
    found, _ = captured_and_said(die, "import numpy as np; account = str", {name: f"np.{name}" for name in said})
    assert {name: local.get("number") for name, local in found.items()} == said


@pytest.mark.wide
def test_the_summary_is_numpys_own(die):
    found, said = captured_and_said(die, NUMPY, ARRAYS)
    assert elements_of(found) == said


@pytest.mark.wide
def test_a_large_array_is_read_at_both_ends_and_operands_come_first(die):
    source = """
        a, b, c, d = (spoiled(3_000_000, 0, 1_500_000, -1) for _ in range(4))
        lib.fault.argtypes = [ctypes.py_object]
        lib.fault(d)
    """
    crash = die(source, before=NUMPY)
    found = elements_of(locals_of(crash))
    assert [found[name]["nan"] for name in "abcd"] == [2, 2, 2, 2]
    assert 3_000_000 > found["d"]["read"] > found["a"]["read"] > found["b"]["read"]
    assert python_frames(crashing_thread(crash.raw))[0]["operands"][-1]["elements"] == found["d"]


@pytest.mark.wide
def test_what_would_give_data_away_or_wait_for_a_file_is_not_read(die):
    source = """
        pixels, single, secret_key = np.ones(9, "u1"), np.array([1234]), np.array([-5, 7])
        spoiled(4096, 0).tofile("rows")
        untouched, touched, gone = (np.memmap("rows", "f8", "r") for _ in range(3))
        touched.sum(), gone._mmap.close()
        objects = np.memmap("rows", object, "r")
        lib.fault()
    """
    found = locals_of(die(source, before=NUMPY))
    assert elements_of(found) == {"single": {"read": 1}, "secret_key": {"read": 2}, "touched": {"read": 4096, "nan": 1}}
    assert "buffer" in found["objects"]


@pytest.mark.wide
def test_tensors_are_summarized_unless_they_outgrow_their_storage(die):
    source = """
        import torch
        halves = torch.tensor([1, nan, inf, 3e38], dtype=torch.bfloat16)
        labels, meta = torch.arange(-2, 10).reshape(3, 4)[:2, 1:].t(), torch.empty(3, device="meta")
        cut = torch.ones(64)
        (cut.untyped_storage() if hasattr(cut, "untyped_storage") else cut.storage()).resize_(8)
        lib.fault()
    """
    assert elements_of(locals_of(die(source, before=NUMPY))) == {
        "halves": {"read": 4, "nan": 1, "infinite": 1},
        "labels": {"read": 6, "minimum": -1, "maximum": 5},
    }


def described(local):
    return local.get("shape"), local.get("dtype"), local.get("elements")


@pytest.mark.wide
@pytest.mark.parametrize(
    ("module", "names", "expected"),
    [
        (
            "pyarrow",
            "ChunkedArray, array, bool_, chunked_array, large_string, record_batch, table, uint8",
            {
                "array([9, -1, 4, 99]).slice(1, 2)": ([2], "int64", {"read": 2, "minimum": -1, "maximum": 4}),
                "array([1.0, None])": ([2], "float64", None),
                "array(['a'], large_string())": ([1], "large_string", None),
                "array([[1], [2]])": ([2], "list", None),
                "chunked_array([], bool_())": ([0], "bool", None),
                "chunked_array([[1], [], [2, 3]], uint8())": ([3], "uint8", None),
                "chunked_array([[1.0, nan]])": ([2], "float64", {"read": 2, "nan": 1}),
                "table({'a': [1, 2, 3], 'b': ['x', 'y', 'z']})": ([3, 2], None, None),
                "table({})": ([0, 0], None, None),
                "record_batch([array([1, 2])], ['a'])": ([2, 1], None, None),
                "ChunkedArray.__new__(ChunkedArray)": (None, None, None),
            },
        ),
        (
            "pandas",
            "DataFrame, Index, MultiIndex, RangeIndex, Series, date_range",
            {
                "Series([1.0, nan], ['a', 'b'])": ([2], "float64", {"read": 2, "nan": 1}),
                "Series([1, None], dtype='Int64')": ([2], None, None),
                "Series(['a', 'b', 'a'], dtype='category')": ([3], None, None),
                "Series([], dtype=object)": ([0], "object", None),
                "Index([4, -2])": ([2], "int64", {"read": 2, "minimum": -2, "maximum": 4}),
                "RangeIndex(0, 10, 3)": ([4], None, None),
                "date_range('2020', periods=5)": ([5], None, None),
                "MultiIndex.from_product([[1, 2], [3, 4, 5]])": ([6], None, None),
                "DataFrame([[1.0, inf, 2.0]] * 2)": ([2, 3], "float64", {"read": 6, "infinite": 2}),
                "DataFrame({'a': [nan, 1], 'b': [3, 8], 'c': ['x', 'y']})": (
                    [2, 3],
                    None,
                    {"read": 4, "nan": 1, "minimum": 3, "maximum": 8},
                ),
                "type('DataFrame', (), {})()": (None, None, None),
            },
        ),
    ],
    ids=["pyarrow", "pandas"],
)
def test_arrow_and_pandas_count_as_arrays(die, module, names, expected):
    prelude = f"from math import nan, inf\nfrom {module} import {names}\naccount = id"
    found, _ = captured_and_said(die, prelude, {source: source for source in expected})
    assert {name: described(local) for name, local in found.items()} == expected


@pytest.mark.wide
def test_arrays_in_a_dict_are_operands_and_only_keys_from_the_source_name_them(die):
    source = """
        batch, args = {"image": np.ones(2), "".join(["pat", "ient"]): np.ones(3), "n": 1}, ([np.ones(4)],)
        lib.fault.argtypes = [ctypes.py_object] * 2
        args = (batch, *args)
        lib.fault(*args)
    """
    operands = python_frames(crashing_thread(die(source, before=NUMPY).raw))[0]["operands"]
    shapes = [(operand["name"], operand["shape"]) for operand in operands if "shape" in operand]
    assert shapes == [("args[0]['image']", [2]), ("", [3]), ("args[1][0]", [4])]


@pytest.mark.wide
def test_a_pools_crash_has_the_inputs_of_its_caller_and_not_of_a_bystander(die):
    source = """
        def idle(rows): time.sleep(60)
        threading.Thread(target=idle, args=(spoiled(5, 0),), daemon=True).start()
        rows = spoiled(7, 0)
        lib.run_in_thread(lib.fault)
    """
    threads = die(source, before=NUMPY).raw["threads"]
    found = [local for thread in threads for frame in python_frames(thread) for local in frame.get("locals", [])]
    assert [local["elements"] for local in found if "elements" in local] == [{"read": 7, "nan": 1}]
