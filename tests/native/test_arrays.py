"""Arrays and tensors, compared with what NumPy and torch themselves say. ci/torches runs these on other releases."""

import json

import pytest

from support.crashing import crashing_thread
from support.native import python_frames

pytestmark = pytest.mark.wide

# Makes each value that this release can, and crashes with them as the locals of a module.
MAKE_AND_CRASH = """
    import json, warnings
    warnings.simplefilter("ignore")
    made = {{}}
    for name, source in {sources!r}.items():
        try:
            made[name] = eval(source, {{**globals(), **locals()}})
        except (AttributeError, ImportError, RuntimeError, TypeError) as error:
            print(name, error, file=sys.stderr)
    print(json.dumps({{name: account(value) for name, value in made.items()}}), flush=True)
    exec("fault()", {{"fault": lib.fault}}, made)
"""
NUMPY = """
    import numpy as np
    def account(array):
        said = {"shape": array.shape, "dtype": str(array.dtype), "device": "cpu"}
        bounds = np.byte_bounds if np.__version__ < "2" else np.lib.array_utils.byte_bounds
        if array.size:
            places = dict(zip(("address", "start", "end"), map(hex, (array.ctypes.data, *bounds(array)))))
            said["buffer"] = {**places, "item_size": array.itemsize}
        return said
"""
ARRAYS = {
    **{f"of_{kind}": f"np.zeros((2, 3), {kind!r})" for kind in ("?", "i1", "u2", "i8", "f2", "f4", "g", "c16", "O")},
    **{f"of_{kind}": f"np.zeros(3, {kind!r})" for kind in ("U5", "S3", "V7", ">f4", "M8", "m8")},
    "scalar": "np.array(1.5)",
    "empty": "np.zeros((0, 4))",
    "reversed": "np.zeros((4, 6))[::-1, 1::2]",
    "broadcast": "np.broadcast_to(np.zeros(3), (1000, 3))",
    "many_dimensions": "np.zeros((1, 2) * 10, 'u1')",
    "matrix": "np.matrix([[1, 2]])",
    "masked": "np.ma.zeros((2, 2))",
    "memory_map": "np.memmap('rows', 'f4', 'w+', shape=(4, 8))",
}
TORCH = """
    import torch
    class Tagged(torch.Tensor): pass
    def account(tensor):
        said = {"dtype": str(tensor.dtype)[len("torch."):], "device": str(tensor.device)}
        is_fake = type(tensor).__name__ == "FakeTensor"
        if is_fake:
            said["device"] = "meta"
        if getattr(tensor, "is_nested", False) or not all(type(size) is int for size in tensor.shape):
            return said
        said["shape"] = tensor.shape
        if tensor.layout == torch.strided and tensor.numel() and said["device"] != "meta":
            item, first = tensor.element_size(), tensor.data_ptr()
            end = first + item * (1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride())))
            storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
            said["buffer"] = {"address": hex(first), "start": hex(first), "end": hex(end), "item_size": item}
            said["buffer"]["storage_bytes"] = storage.size() * storage.element_size()
        return said
    def released(tensor):
        (tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()).resize_(0)
        return tensor
    def symbolic():
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv
        return FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(5, 7))
"""
DTYPES = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "bool",
    "bfloat16",
]
NEWER_DTYPES = ["float8_e4m3fn", "uint32", "float8_e8m0fnu"]
IN_EVERY_RELEASE = {
    **{name: f"torch.empty(2, 3, dtype=torch.{name})" for name in DTYPES},
    "scalar": "torch.tensor(1.5)",
    "empty": "torch.ones(0)",
    "view": "torch.ones(4, 6)[1:, ::2].t()",
    "expanded": "torch.ones(3).expand(1000, 3)",
    "five_dimensions": "torch.ones(1, 2, 3, 4, 5)",
    "seven_dimensions": "torch.ones(1, 2, 3, 1, 2, 3, 2).transpose(1, 6)",
    "parameter": "torch.nn.Linear(3, 4).weight",
    "subclass": "torch.ones(2).as_subclass(Tagged)",
    "sparse": "torch.eye(3).to_sparse()",
    "quantized": "torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8)",
    "released": "released(torch.ones(16, 16))",
}
IN_SOME_RELEASES = {
    **{name: f"torch.empty(2, dtype=torch.{name})" for name in NEWER_DTYPES},
    "meta": "torch.empty(2, 3, device='meta')",
    "compressed": "torch.eye(3).to_sparse_csr()",
    "mkldnn": "torch.ones(2, 3).to_mkldnn()",
    "nested": "torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])",
    "jagged": "torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)",
    "symbolic": "symbolic()",
}


def facts(variable):
    return {key: variable[key] for key in ("shape", "dtype", "device", "buffer") if key in variable}


def captured_and_said(die, prelude, sources):
    crash = die(MAKE_AND_CRASH.format(sources=sources), before=prelude)
    assert crash.status == -11, crash.stderr
    found = python_frames(crashing_thread(crash.raw))[0]["locals"]
    return {local["name"]: facts(local) for local in found}, json.loads(crash.stdout)


def test_arrays_are_as_numpy_describes_them(die):
    captured, said = captured_and_said(die, NUMPY, ARRAYS)
    assert said.keys() == ARRAYS.keys()
    assert captured == said


def test_tensors_are_as_torch_describes_them(die):
    captured, said = captured_and_said(die, TORCH, {**IN_EVERY_RELEASE, **IN_SOME_RELEASES})
    assert said.keys() >= IN_EVERY_RELEASE.keys()
    assert captured == said


def test_a_tensor_whose_fields_do_not_fit_together_shows_only_its_type(die):
    crash = die("""
        import torch
        def overwrite(tensor, old, new):
            words = (ctypes.c_uint64 * 30).from_address(tensor._cdata)
            words[[word & ~1 for word in words].index(old)] = new
            return tensor
        miscounted = overwrite(torch.ones(6, 14), 84, 86)
        disowned = torch.ones(3)
        overwrite(disowned, id(disowned), 0)
        impostor = type("Tensor", (), {"__module__": "torch"})()
        whole = torch.ones(3)
        lib.fault()
    """)
    found = {local["name"]: local for local in python_frames(crashing_thread(crash.raw))[0]["locals"]}
    assert [name for name, local in found.items() if facts(local)] == ["whole"]
    assert found["miscounted"]["type"] == "torch.Tensor"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("torch.cat([whole, layer.weight])", [("", None), ("whole", [4, 16]), ("layer.weight", [16, 16])]),
        ("torch.cat(parts, dim=0)", [("parts", None), ("parts[0]", [4, 16]), ("parts[1]", [16, 16]), ("", None)]),
        ("layer.weight.sum(dim=0)", [("layer.weight", [16, 16]), ("", None)]),
        ("whole[:1].mul(whole[0]) * layer.weight", [("", [1, 16]), ("layer.weight", [16, 16])]),
    ],
)
def test_tensors_are_operands_also_inside_a_list(die, call, expected):
    source = """
        import types
        whole, layer = torch.ones(4, 16), types.SimpleNamespace(weight=released(torch.ones(16, 16)))
        parts = (whole, layer.weight)
    """
    crash = die(source, call, before=TORCH)
    operands = python_frames(crashing_thread(crash.raw))[0]["operands"]
    assert [(operand["name"], operand.get("shape")) for operand in operands] == expected
