"""Rebuilds the faults of five public bug reports. The log's report must give the fact that ended each."""

import ctypes.util
import re
import shutil
import sysconfig

import pytest

from segvcatch.diagnosis import diagnose
from segvcatch.report.text import log_report
from support.diagnosing import PRELUDE, completed, installed, library_from

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


@pytest.fixture
def run(crash, site, library):
    def with_reporter(source):
        env = {"SEGVCATCH_REPORT": 1}
        return crash(source, before=f"{PRELUDE.format(str(library))}; sys.path.insert(0, {str(site)!r})", env=env)

    return with_reporter


def last_sentence(log):
    return log.splitlines()[-2]


def test_crash_during_an_import_on_a_release_candidate(run, site):
    """NVIDIA-NeMo/Speech#8459."""
    source = "int* volatile frame_state; void* PyInit__dynamo(void) { *frame_state = 1; }"
    library_from(source, site / "engine" / f"_dynamo{SUFFIX}")
    (site / "engine/__init__.py").write_text("import engine._dynamo")
    installed(site, "engine", "2.2.0")
    (site / "toolkit/asr").mkdir(parents=True)
    (site / "toolkit/__init__.py").write_text("import toolkit.asr")
    (site / "toolkit/asr/__init__.py").write_text("import engine")

    crashed = run("import toolkit")
    assert "importing toolkit > toolkit.asr > engine > engine._dynamo" in crashed.stderr
    assert "importlib" not in crashed.stderr
    assert re.search(rf"PyInit__dynamo +_dynamo{SUFFIX}\S* \(engine 2\.2\.0\)", crashed.stderr)

    # No pre-release is at hand, so the real dump is given the version that the report had.
    dump = completed(crashed.path)
    dump.python.version = "3.11.0rc1"
    diagnose(dump)
    sentence = last_sentence(log_report(dump, crashed.path))
    assert "The cause is not known. This Python, 3.11.0rc1, is a pre-release." in sentence
    assert (
        "run `python -c 'import toolkit'`. To get a reproducer and test for the cause, run `segvcatch why " in sentence
    )


@pytest.mark.skipif(not shutil.which("dpkg") or not ctypes.util.find_library("lzma"), reason="needs Debian's liblzma")
def test_wheel_that_crashes_in_a_system_library_of_another_version(run, site):
    """pytorch/audio#3537: the wheel lays out a structure as the version that it was built against did."""
    source = """
        struct old_stream { char* fields[32]; };
        int lzma_code(struct old_stream*, int);
        int decode(void) {
          struct old_stream stream = {.fields[7] = (char*)0x7e5700001000};
          return lzma_code(&stream, 0);
        }
    """
    path = library_from(source, site / "audio" / "libaudio.so", "-l:liblzma.so.5")
    installed(site, "audio", "2.0.2")
    log = run(f"ctypes.CDLL({str(path)!r}).decode()").stderr
    assert re.search(
        r"is not known\. audio 2\.0\.2 called (the system|conda)'s liblzma\S+ \(liblzma5? \d\S+\), which need not",
        last_sentence(log),
    )
    assert re.search(r"decode +libaudio\.so", log)


def test_variable_of_one_package_that_overwrites_a_function_pointer_of_another(run, site):
    """google/sentencepiece#505."""
    host = """
        #include <unistd.h>
        int FLAGS_minloglevel = 1;
        static int (*volatile log_usage)(void) = getpid;
        static void* volatile later[2] __attribute__((used)) = {later, later};
        int forward(void) { return log_usage() + 1; }
    """
    guest = """
        struct { long kind, help, value; } FLAGS_minloglevel;
        __attribute__((constructor)) static void define_flag(void) { FLAGS_minloglevel.help = 0x7fff00000000; }
    """
    first = library_from(host, site / "tensors" / "libtensors.so", "-fno-toplevel-reorder")
    second = library_from(guest, site / "pieces" / "libpieces.so")
    installed(site, "tensors", "1.5.0")
    installed(site, "pieces", "0.1.92")
    log = run(f"t = ctypes.CDLL({str(first)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(second)!r}); t.forward()").stderr
    assert last_sentence(log) == (
        "Likely: The 24-byte variable FLAGS_minloglevel of pieces 0.1.92 overwrote memory of tensors 1.5.0, "
        "which defines the same name with 4 bytes."
    )
    assert "libtensors.so was loaded before libpieces.so" in log
    assert "0x7fff00000000" in log


def test_thread_that_crashes_after_the_interpreter_has_shut_down(run):
    """pytest-dev/pytest#8841."""
    log = run("lib.hold_exit_for_thread()").stderr
    assert re.match(r"Python had finalized while thread \d+ .*still ran in .*libmishaps\.so", last_sentence(log))
    assert "crash_during_exit" in log


def test_rare_crash_that_only_the_type_of_an_argument_explains(run, site):
    """pytorch/pytorch#11012."""
    site.mkdir()
    (site / "numbers_kit.py").write_text("class int64: pass")
    log = run("""
        import numbers_kit
        def make_batch(size):
            return lib.write_null()
        make_batch(numbers_kit.int64())
    """).stderr
    stack = r"line 6, in make_batch\n +return lib.write_null\(\)\n +locals: size: numbers_kit.int64\n +write_null "
    assert re.search(stack, log)
