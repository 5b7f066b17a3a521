"""Code that is not C or C++, or that has no file, has names too."""

import importlib.util
import os
import platform
import re
import sys
import sysconfig

import pytest

from segvcatch.report.text import stack_text
from segvcatch.store.reading import load
from segvcatch.symbols import symbolize
from segvcatch.symbols.demangle import short_name
from support.building import build_library
from support.crashing import assert_in_order, crashing_thread, functions
from support.libraries import build, crash_in, named, needs, tool

CYTHON = """
cdef class Reader:
    cdef int peek_at(self, int* cell) noexcept:
        return cell[0]

    def read_all(self, size_t address):
        return self.peek_at(<int*>address)

def load_data():
    return Reader().read_all(0)
"""
RUST = """
mod parser {
    pub struct Cursor<T>(pub *const T);
    impl<T: Copy> Cursor<T> {
        #[inline(never)]
        pub fn peek(&self) -> T { unsafe { self.0.read_volatile() } }
    }
}
#[no_mangle]
pub extern "C" fn draw(address: u32) -> u8 { parser::Cursor(address as usize as *const u8).peek() ^ 1 }
"""


def needs_package(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


@pytest.mark.wide
@needs_package("Cython")
@pytest.mark.parametrize(("compiler", "flags", "level"), [("gcc", [], "-O0"), ("g++", ["--cplus"], "-Og")])
def test_cython_frames_have_their_qualified_names_and_pyx_lines_once(tmp_path, crash, compiler, flags, level):
    package = tmp_path / "tables"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "fast.pyx").write_text(CYTHON)
    tool(sys.executable, "-m", "cython", "-3", *flags, package / "fast.pyx", "-o", tmp_path / "fast.c")
    output = package / f"fast{sysconfig.get_config_var('EXT_SUFFIX')}"
    build_library(tmp_path / "fast.c", output, level, f"-I{sysconfig.get_paths()['include']}", compiler=compiler)
    crashed = crash(f"import sys\nsys.path.append({str(tmp_path)!r})\nimport tables.fast\ntables.fast.load_data()")
    names = [name for name in functions(crashing_thread(crashed.dump)) if name.startswith("tables.")]
    assert list(dict.fromkeys(names)) == [
        f"tables.fast.{name}" for name in ("Reader.peek_at", "Reader.read_all", "load_data")
    ]
    dump = load(crashed.path)
    for _ in range(2):  # a second run starts from the first one's lines
        symbolize(dump)
        text = stack_text(dump)
        assert re.findall(r"(?m)^  tables\.fast\.(\S+) .*  (\S+:\d+)", text) == [
            ("load_data", "fast.pyx:10"),
            ("Reader.read_all", "fast.pyx:7"),
            ("Reader.peek_at", "fast.pyx:4"),
        ]
        assert text.endswith("\n    return cell[0]")


@pytest.mark.wide
@needs("rustc")
def test_rust_frames_are_demangled_and_have_lines(tmp_path):
    (tmp_path / "shapes.rs").write_text(RUST)
    tool("rustc", "--crate-type=cdylib", "-O", "-g", "shapes.rs", cwd=tmp_path)
    result = named(crash_in(tmp_path / "libshapes.so", tmp_path / "job"))
    assert result.calls[-2:] == [("shapes::parser::Cursor::peek", 6), ("draw", 10)]
    assert "read_volatile" in result.calls[0][0] and result.calls[0][0].startswith("core::ptr")
    assert "read_volatile()" in result.source_lines[-2]


@pytest.mark.wide
@needs_package("numba")
def test_code_that_numba_generates_has_its_name(crash):
    script = """
        import numba, numpy
        @numba.njit
        def scatter(cells, index):
            cells[index] = 1
        scatter(numpy.zeros(4), 1 << 44)
    """
    thread = crashing_thread(crash(script).dump)
    assert short_name(thread["frames"][0]["function"]).endswith("__main__::scatter")
    assert_in_order(thread, "scatter", "Dispatcher_call", "<module>")


def test_code_in_a_perf_map_has_its_name(tmp_path, crash):
    code = {"x86_64": "31c0 8900", "aarch64": "000080d2 000000f9"}[platform.machine()]  # a write to address 0
    script = f"""
        import ctypes, mmap, os
        page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        page.write(bytes.fromhex({code!r}))
        start = ctypes.addressof(ctypes.c_char.from_buffer(page))
        with open(f"/tmp/perf-{{os.getpid()}}.map", "w") as names:
            names.write(f"{{start - 16:x}} 10 before\\n{{start:x}} 10 _ZN3jit6kernelEi\\n")
        ctypes.CDLL({str(build(tmp_path / "lib"))!r}).call_back(ctypes.c_void_p(start))
    """
    dump = load(crash(script).path)
    os.unlink(f"/tmp/perf-{dump.pid}.map")
    symbolize(dump)
    frame = dump.crashed.frames[0]
    assert (frame.function, frame.symbol_source) == ("jit::kernel(int)", "perf_map")


def test_an_uncaught_exception_has_its_type_in_the_assertion(tmp_path):
    source = tmp_path / "throws.cpp"
    source.write_text(
        """
        #include <stdexcept>
        namespace shapes { struct NotSquare : std::runtime_error { using runtime_error::runtime_error; }; }
        extern "C" void draw(int) { throw shapes::NotSquare("3 by 4"); }
        """
    )
    dump = named(crash_in(build_library(source, tmp_path / "libthrows.so"), tmp_path / "job")).dump
    symbolize(dump)
    assert dump.crash_info.exception.type == "shapes::NotSquare"
    assert dump.crash_info.assertion == "shapes::NotSquare: 3 by 4"
