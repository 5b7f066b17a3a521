import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.symbols.demangle import demangle, demangle_type, short_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("memcpy", "memcpy"),
        ("gc_collect_main.part.0.cold", "gc_collect_main"),
        ("_ZNK3c1010TensorImpl4sizeEl.constprop.2", "c10::TensorImpl::size(long) const"),
        ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
        ("_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.123", "core::ptr::drop_in_place"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_Znonsense", "_Znonsense"),
        ("_Z\udcff", "_Z\udcff"),
        ("runtime.main.func1.2", "runtime.main.func1.2"),
        ("py::step:/srv/train.py", "py::step:/srv/train.py"),
    ],
)
def test_a_symbol_is_demangled_or_left_as_it_is(symbol, name):
    assert demangle(symbol) == name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__pyx_pw_6pandas_5_libs_7parsers_10TextReader_13read", "pandas._libs.parsers.TextReader.read"),
        ("__pyx_f_6pandas_5_libs_7parsers_10TextReader__read_rows", "pandas._libs.parsers.TextReader._read_rows"),
        ("__pyx_pw_3pkg_4core_3get_value", "pkg.core.get_value"),
        ("__pyx_pf_3pkg_4core_4load_data", "pkg.core.load_data"),
        ("__pyx_pf_3pkg_4core_run", "pkg.core.run"),
        ("__pyx_pf_3pkg_4core_4Tree___init__", "pkg.core.Tree.__init__"),
        ("__pyx_pw_3pkg_4core_4Tree_4size_1__get__", "pkg.core.Tree.size.__get__"),
        ("__pyx_getprop_3pkg_4core_4Tree_size", "pkg.core.Tree.size.__get__"),
        ("__pyx_tp_dealloc_3pkg_4core_Tree", "pkg.core.Tree.tp_dealloc"),
        ("__pyx_fuse_1_0__pyx_f_3pkg_4core_total.isra.0", "pkg.core.total"),
        ("_ZL24__pyx_pw_3pkg_4core_1runP7_objectS0_", "pkg.core.run"),
        ("__pyx_memoryview_new", "__pyx_memoryview_new"),
    ],
)
def test_a_cython_function_has_its_qualified_name(symbol, name):
    assert demangle(symbol, "core.cpython-311-x86_64-linux-gnu.so") == name


@pytest.mark.parametrize(
    ("symbol", "name"), [("St13runtime_error", "std::runtime_error"), ("PKc", "char const*"), ("?", "?")]
)
def test_a_type_is_demangled(symbol, name):
    assert demangle_type(symbol) == name


def test_a_name_that_doubles_at_every_step_is_given_up_on():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    assert demangle(symbol) in ("f", symbol)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("std::vector<std::pair<int, int> >::at(unsigned long) const", "std::vector::at"),
        ("at::(anonymous namespace)::sum<float>(void (*)(int))", "at::(anonymous namespace)::sum"),
        ("f(int) const::{lambda()#1}::operator()() const::{lambda(long)#2}::operator()(long) const", "f::{lambda}"),
        ("Less<int>::operator()(int, int) const", "Less::operator()"),
        ("std::operator<< <char>(std::ostream&, char)", "std::operator<<"),
        ("Handle<T>::operator->() &&", "Handle::operator->"),
        ("operator new(unsigned long)", "operator new"),
        ("Message::name[abi:cxx11]() const", "Message::name"),
        ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "<alloc::vec::Vec as core::ops::Drop>::drop"),
        ("pandas.TextReader.read", "pandas.TextReader.read"),
        ("cut<off", "cut<off"),
    ],
)
def test_a_short_name_has_no_arguments(name, short):
    assert short_name(name) == short


@given(st.sampled_from(["", "_Z", "_ZN", "_R", "__pyx_pf_"]), st.text("0123456789_.<>(){}EINSTfiv", min_size=1))
def test_any_symbol_gives_a_name(prefix, rest):
    assert short_name(demangle(prefix + rest))
