"""library-load, symbol-collision, foreign-library, duplicate-runtime and prerelease-python."""

import sysconfig

import pytest

from support import made_up
from support.diagnosing import diagnosed, hints, installed, library_from, said, stated, x86_only

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
CRASH = "static int* volatile nothing; static void crash(void) { *nothing = 1; }\n"
HOST = """
    #include <unistd.h>
    int verbosity = 1;
    static int padding __attribute__((used)) = 1;
    static int (*volatile hook)(void) = getpid;
    static int* volatile counter = &verbosity;
    static int* volatile unrelated;
    int call_hook(void) { return hook() + 1; }
    int read_counter(void) { return *counter; }
    int crash_anyway(void) { return *unrelated; }
"""


def test_crash_in_a_constructor_names_the_library(explain, tmp_path):
    path = library_from(CRASH + "__attribute__((constructor)) void start(void) { crash(); }", tmp_path / "libeager.so")
    dump = explain(f"ctypes.CDLL({str(path)!r})")
    assert stated(dump) == ["library-load", "null-dereference"]
    assert dump.findings[0].summary == "The crash came while libeager.so was loading, from job.py:3."


@pytest.mark.parametrize("entry", ["void* PyInit_core(void)", "__attribute__((constructor)) static void start(void)"])
def test_crash_in_a_stripped_extension_gives_the_chain_of_imports(explain, tmp_path, entry):
    library_from(f"{CRASH}{entry} {{ crash(); }}", tmp_path / "job" / "speech" / f"core{SUFFIX}", "-s")
    (tmp_path / "job/speech/__init__.py").write_text("from . import models")
    (tmp_path / "job/speech/models.py").write_text("from . import core")
    dump = explain("import speech")
    assert stated(dump)[0] == "library-load"
    assert "The chain of imports is speech > speech.models > speech.core." in said(dump, "library-load")


def test_crash_in_the_body_of_a_python_module_is_no_load(explain, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/setup_data.py").write_text("import __main__\n__main__.lib.write_null()")
    dump = explain("import setup_data")
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


def test_crash_while_a_library_is_unloaded_is_no_load(explain, tmp_path):
    path = library_from(CRASH + "__attribute__((destructor)) void stop(void) { crash(); }", tmp_path / "liblate.so")
    assert stated(explain(f"import _ctypes; _ctypes.dlclose(_ctypes.dlopen({str(path)!r}))")) == ["null-dereference"]


@pytest.fixture
def collide(explain, tmp_path):
    """Loads a library whose `verbosity` is `values` over the host's int, and calls the host's `function`."""

    def run(values, function):
        host = library_from(HOST, tmp_path / "libhost.so", "-fno-toplevel-reorder")
        source = f"""
            struct flag {{ long words[3]; }} verbosity;
            __attribute__((constructor)) static void start(void) {{ {values}; }}
        """
        guest = library_from(source, tmp_path / "libguest.so")
        loads = f"host = ctypes.CDLL({str(host)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(guest)!r})"
        return explain(f"{loads}; host.{function}()")

    return run


@pytest.mark.parametrize(
    ("values", "function"),
    [
        ("verbosity.words[2] = 0x5a5a5a5a000", "read_counter"),
        pytest.param("verbosity.words[2] = 0", "read_counter", marks=x86_only),
        pytest.param("verbosity.words[1] = 0", "call_hook", marks=x86_only),
        pytest.param("verbosity.words[1] = 0x4141414141414141", "call_hook", marks=x86_only),
    ],
)
def test_collision_that_overwrote_the_bad_pointer_comes_first(collide, values, function):
    dump = collide(values, function)
    assert stated(dump)[0] == "symbol-collision"
    assert "libhost.so was loaded before libguest.so" in said(dump, "symbol-collision")


def test_collision_that_has_nothing_to_do_with_the_crash_is_left_out(collide):
    dump = collide("verbosity.words[1] = 0", "crash_anyway")
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


SYSTEM_CODEC = made_up.module("/usr/lib/libavcodec.so.58", made_up.package("libavcodec58", "4.4", "deb"))
CONDA_CODEC = made_up.module("/opt/conda/lib/libavcodec.so.58", made_up.package("ffmpeg", "4.4", "conda"))
CONDA_TORCH = made_up.module("/opt/conda/lib/libtorch.so", made_up.package("pytorch", "2.1", "conda"))
DRIVER = made_up.module("/usr/lib/libcuda.so.1", made_up.package("libcuda1", "550", "deb"))


@pytest.mark.parametrize(
    ("modules", "foreign"),
    [
        ([SYSTEM_CODEC, made_up.TORCH], True),
        ([made_up.LIBC, CONDA_CODEC, made_up.TORCH], True),
        ([made_up.LIBC, made_up.TORCH], False),
        ([made_up.LIBPYTHON, made_up.TORCH], False),
        ([made_up.NUMPY, made_up.TORCH], False),
        ([DRIVER, made_up.TORCH], False),
        ([CONDA_CODEC, CONDA_TORCH], False),
        ([made_up.TORCH, SYSTEM_CODEC, made_up.TORCH], False),
    ],
)
def test_only_a_crash_beyond_a_wheels_call_into_an_unbundled_library_is_foreign(modules, foreign):
    dump = diagnosed(made_up.dump(*(made_up.native("work", module) for module in modules)))
    assert (stated(dump), hints(dump)) == (["null-dereference"], ["foreign-library"] * foreign)


@pytest.fixture
def two_openmps(tmp_path):
    """Python code that loads a parallel loop as `loop`, and a second copy of the OpenMP that it uses."""
    source = "void run(int* volatile target) {\n#pragma omp parallel num_threads(2)\n*target = 1;\n}"
    loop = library_from(source, tmp_path / "libloop.so", "-fopenmp")
    return f"""
        import shutil
        loop = ctypes.CDLL({str(loop)!r})
        first = next(line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line)
        ctypes.CDLL(shutil.copy(first, "./libgomp-0a1b2c3d.so.1"))
    """


def test_two_openmps_are_only_a_hint_if_one_of_them_crashes(explain, two_openmps):
    dump = explain(f"{two_openmps}    loop.omp_set_lock(None)")
    assert (stated(dump), hints(dump)) == (["null-dereference"], ["duplicate-runtime"])
    assert "libgomp-0a1b2c3d.so.1" in said(dump, "duplicate-runtime")


@pytest.mark.parametrize("call", ["lib.write_null()", "loop.run(None)"])
def test_two_openmps_beside_a_crash_of_other_code_are_left_out(explain, two_openmps, call):
    dump = explain(f"{two_openmps}    {call}")
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


def test_the_blas_copies_of_numpy_and_scipy_are_no_duplicates():
    copies = [made_up.module(f"{made_up.SITE}/{name}") for name in ("libopenblas64_p-r0.so", "libopenblasp-r0.so")]
    dump = diagnosed(made_up.dump(made_up.native("dgemm", copies[0]), modules=copies))
    assert [finding.id for finding in dump.findings] == ["null-dereference"]


@pytest.mark.parametrize(
    ("version", "module", "confidence"),
    [
        ("3.11.0rc1", made_up.LIBPYTHON, "hint"),
        ("3.15.0a3+", made_up.LIBPYTHON, "hint"),
        ("3.14.0b2", made_up.TORCH, None),
        ("3.11.7", made_up.LIBPYTHON, None),
        ("3.13.1+", made_up.LIBPYTHON, None),
    ],
)
def test_prerelease_is_mentioned_only_where_the_interpreter_is_involved(version, module, confidence):
    dump = made_up.dump(made_up.native("work", module))
    dump.python.version = version
    assert {each.id: each.confidence for each in diagnosed(dump).findings}.get("prerelease-python") == confidence


def test_call_that_the_loader_sent_into_another_wheel_names_both(explain, tmp_path):
    site = tmp_path / "site-packages"
    first = library_from("int lookup(int* volatile table) { return *table; }", site / "maps" / "libmaps.so")
    source = "int lookup(int* key) { return !key; } int search(void) { return lookup(0) + 1; }"
    second = library_from(source, site / "words" / "libwords.so", "-O0")
    installed(site, "maps", "1.0")
    installed(site, "words", "2.0")
    dump = explain(f"ctypes.CDLL({str(first)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(second)!r}).search()")
    assert stated(dump) == ["symbol-collision", "null-dereference"]
    assert "bound those of words 2.0 to maps 1.0" in dump.findings[0].summary
