"""numpy-abi-mismatch, and duplicate-runtime where a library is built into a wheel."""

import subprocess
import sysconfig
import time

import pytest

from segvcatch.pipeline import complete
from segvcatch.store.reading import load
from segvcatch.symbols import Options
from support.building import build_library
from support.crashing import crash_script
from support.diagnosing import PRELUDE, completed, hints, installed, library_from, said, stated

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
PYBIND11, HEADER_1 = ["numpy.core.multiarray"], ["numpy.core._multiarray_umath"]
CYTHON_2 = ["numpy._core._multiarray_umath", *HEADER_1, "numpy.core.multiarray failed to import"]
SOLVER = """
    const char* const names[] = {{"_ARRAY_API", "{}"}};
    void* (**volatile table)(void);
    void* (*volatile dropped)(void);
    int* volatile nothing;
    void* call_dropped(void) {{ return dropped(); }}
    void* use_null_table(void) {{ return table[93](); }}
    void other_bug(void) {{ *nothing = 1; }}
"""


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


@pytest.fixture
def solve(explain, site):
    """The dump of a call into an extension with the given strings, beside a NumPy whose core is in `folder`."""

    def run(names, function, folder="_core"):
        numpy = library_from("int core;", site / f"numpy/{folder}/_multiarray_umath{SUFFIX}")
        solver = library_from(SOLVER.format('", "'.join(names)), site / f"solver/_solver{SUFFIX}", "-s")
        installed(site, "numpy", "2.1.0")
        installed(site, "solver", "4.2")
        return explain(f"ctypes.CDLL({str(numpy)!r}); ctypes.CDLL({str(solver)!r}).{function}()")

    return run


@pytest.mark.parametrize(
    ("names", "function", "symptom"),
    [(PYBIND11, "call_dropped", "wild-jump"), (HEADER_1, "use_null_table", "null-dereference")],
)
def test_extension_for_numpy_1_under_numpy_2_is_named(solve, names, function, symptom):
    dump = solve(names, function)
    assert stated(dump) == ["numpy-abi-mismatch", symptom]
    assert dump.findings[0].summary.startswith("solver 4.2 was built for NumPy 1 and runs under NumPy 2.1.0")


def test_old_extensions_other_bug_gives_only_a_hint(solve):
    assert hints(solve(PYBIND11, "other_bug")) == ["numpy-abi-mismatch"]


@pytest.mark.parametrize(("names", "folder"), [(CYTHON_2, "_core"), (CYTHON_2[2:], "_core"), (PYBIND11, "core")])
def test_extension_that_fits_its_numpy_is_not_blamed(solve, names, folder):
    assert [finding.id for finding in solve(names, "call_dropped", folder).findings] == ["wild-jump"]


XML = """
    const char* complaint(void) { return "xmlParseEntityRef: no name"; }
    int xmlHashLookup(int* volatile table) { return *table; }
"""


@pytest.fixture
def xml_job(tmp_path, site, library):
    """The raw dump of a crash in a libxml2 of its own file, which is given `argument` while `trees` has one too."""

    def run(argument, built_in=XML):
        shared = library_from(XML, tmp_path / "libxml2.so.2")
        static = library_from(built_in, site / f"trees/etree{SUFFIX}", "-s")
        installed(site, "trees", "5.0")
        source = f"""
            ctypes.CDLL({str(static)!r})
            def sign(tree, number):
                ctypes.CDLL({str(shared)!r}).xmlHashLookup({argument})
            sign(type("trees.etree.Element", (), {{"_as_parameter_": None, "__module__": "trees.etree"}})(), 0)
        """
        return crash_script(tmp_path / "job", source, before=PRELUDE.format(str(library))).path

    return run


def test_object_of_the_built_in_copy_in_a_call_of_the_other_is_a_duplicate(xml_job):
    dump = completed(xml_job("tree"))
    assert stated(dump) == ["duplicate-runtime", "null-dereference"]
    assert "Two copies of libxml2 were mixed, one built into trees 5.0 and libxml2.so.2" in dump.findings[0].summary
    assert "--no-binary trees" in said(dump, "duplicate-runtime")


def test_built_in_copy_that_has_no_part_in_the_call_is_a_hint(xml_job):
    assert hints(completed(xml_job("number"))) == ["duplicate-runtime"]


def test_wheel_that_only_uses_the_library_has_no_copy(xml_job):
    user = '__attribute__((weak)) void xmlNewDoc(void); const char* make(void) { xmlNewDoc(); return "made"; }'
    assert [finding.id for finding in completed(xml_job("tree", user)).findings] == ["null-dereference"]


def test_no_file_is_searched_after_the_deadline(xml_job):
    dump = load(path := xml_job("tree"))
    dump.crashed.frames[0].function = completed(path).crashed.frames[0].function
    complete(dump, Options(deadline=time.monotonic()))
    assert not any(module.built_in for module in dump.modules)


STREAMS = """
    #include <locale>
    #include <sstream>
    struct Missing : std::locale::facet { static std::locale::id id; };
    std::locale::id Missing::id;
    extern "C" const void* use_facet() { return &std::use_facet<Missing>(std::locale()); }
    extern "C" int other_bug(int* volatile nothing) { std::ostringstream text; text << 1.5; return *nothing; }
"""


@pytest.mark.parametrize(
    ("flags", "call", "is_stated"),
    [((), "use_facet()", True), (("-Wl,--exclude-libs,ALL",), "use_facet()", False), ((), "other_bug(None)", False)],
)
def test_static_libstdcxx_counts_only_if_it_is_exported_and_a_locale_failed(explain, tmp_path, flags, call, is_stated):
    (source := tmp_path / "streams.cpp").write_text(STREAMS)
    static = build_library(source, tmp_path / "libstatic.so", "-static-libstdc++", *flags)
    shared = build_library(source, tmp_path / "libshared.so", "-fno-inline")
    subprocess.run(["strip", static], check=True)
    dump = explain(f"ctypes.CDLL({str(static)!r}); ctypes.CDLL({str(shared)!r}).{call}")
    assert ("duplicate-runtime" in stated(dump)) == is_stated
