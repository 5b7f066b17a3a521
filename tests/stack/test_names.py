import pytest

from segvcatch.stack.names import display_name
from segvcatch.stack.owners import module_name, role
from segvcatch.symbols.demangle import readable
from support import made_up


@pytest.mark.parametrize(
    ("function", "shown"),
    [
        ("array_dealloc", "array_dealloc"),
        ("media::Queue<float>::push(float) const", "media::Queue<float>::push"),
        ("at::(anonymous namespace)::sum(at::Tensor const&)", "at::sum"),
        (f"loop<{'at::Vectorized<float>, ' * 4}int>(char**)", "loop"),
        ("at::parallel<at::add<float>(at::Tensor&)::{lambda(long)#1}>(long)", "at::parallel<lambda in add>"),
        ("Less::operator()(int, int) const", "Less::operator()"),
        ("operator<(Key, Key)", "operator<"),
        ("polars_core::frame::<impl polars_core::frame::DataFrame>::take", "polars_core::frame::take"),
        ("core::ptr::drop_in_place::<alloc::vec::Vec<alloc::string::String>>", "core::ptr::drop_in_place"),
        ("kit::make::_3clocals_3e::conv_3d[abi:v1][abi:c8tJ_3d](long long)", "kit.make.<locals>.conv_3d"),
        ("cpython::kit::tally[abi:v12][abi:c8tJ_3d](long long)", "kit.tally (wrapper)"),
    ],
)
def test_name_keeps_what_tells_a_reader_something(function, shown):
    assert display_name(function) == shown


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("_ZN5gtsam12_GLOBAL__N_15solveEvX", "gtsam::solve"),
        ("_ZNK5Eigen6MatrixIdX", "Eigen::Matrix…"),
        ("_ZNSt6vectorIX", "std::vector…"),
        ("_ZL4load6ConfigX", "load"),
        ("_Zip", "_Zip"),
    ],
)
def test_symbol_that_cannot_be_demangled_is_cut_to_what_can_be_read(symbol, shown):
    assert readable(symbol) == shown


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (f"{made_up.SITE}/torch/nn/__init__.py", "torch.nn"),
        (f"{made_up.SITE}/torch/_C.cpython-311-x86_64-linux-gnu.so", "torch._C"),
        (f"{made_up.STDLIB}/json/decoder.py", "json.decoder"),
        ("/opt/lib/python3.14t/lib-dynload/_json.cpython-314t-aarch64-linux-gnu.so", "_json"),
        ("<frozen importlib.util>", "importlib.util"),
        ("/srv/job/data/loader.py", "data.loader"),
        ("/elsewhere/kit/__init__.py", "kit"),
    ],
)
def test_module_is_named_after_its_file(file, name):
    assert module_name(made_up.dump(), file) == name


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        *[(name, "runtime") for name in ("libc-2.17.so", "ld-linux-aarch64.so.1", "libstdc++.so.6.0.30")],
        *[(name, "interpreter") for name in ("python3.14t", "python", "libpython3.9.so.1.0")],
        *[(name, "bridge") for name in ("libffi-8f2c.so.8", "_ctypes.cpython-39-x86_64-linux-gnu.so")],
        *[(name, "library") for name in ("libc10.so", "libcrypto.so.3", "libtorch_python.so", "python_ops.so")],
    ],
)
def test_role_follows_from_the_file_name(filename, expected):
    assert role(made_up.dump(), made_up.module(f"/lib/{filename}")) == expected
