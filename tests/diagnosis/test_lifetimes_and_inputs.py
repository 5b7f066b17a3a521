"""Lost references, freed native objects, empty arrays and late discoveries, each beside a look-alike."""

import platform
import re
import sys

import pytest

from support import made_up
from support.diagnosing import diagnosed, explain_in, hints, installed, library_from, said, stated
from support.native import with_gil

SOURCE = r"""
    #include <stdio.h>
    #include <stdlib.h>
    struct document { long* pages; };
    __attribute__((noipa)) struct document* open_document(void) {
        struct document* it = malloc(200);
        it->pages = malloc(8);
        return it;
    }
    void close_document(struct document* it) { free(it); }
    void damage_document(struct document* it) { it->pages = (long*)((char*)it + (1L << 40)); }
    __attribute__((noipa)) long count_pages(struct document* it, long* pages) { return *pages + !it; }
    long use_after(void (*step)(struct document*)) {
        // Use up the free blocks of this size: in a low heap, a masked link to one can be a valid address.
        for (int i = 0; i < 1000; i++) open_document();
        struct document* volatile it = open_document();
        step(it);
        return count_pages(it, it->pages);
    }
    int label(void* first, void* second) { return *(volatile int*)0; }
    __attribute__((noipa)) void log_fatal(const char* text) { fputs(text, stderr); abort(); }
    void stop_worker(void) { log_fatal("Worker: destroyed while running\n"); }
    void give_up(void) { fputs("Worker: destroyed while running\n", stderr); abort(); }
"""


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    return library_from(SOURCE, tmp_path_factory.mktemp("documents") / "libdocuments.so", "-w", "-O1")


@pytest.fixture
def crash(tmp_path, documents):
    return lambda source: explain_in(tmp_path / "job", documents, source)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="None is immortal")
def test_lost_references_to_none_are_not_blamed_on_python(crash):
    dump = crash("release = ctypes.pythonapi.Py_DecRef\nwhile True: release(c_void_p(id(None)))")
    assert stated(dump) == ["refcount-underflow"]
    assert re.search("released references to None(, True or False)? that it did not own", dump.findings[0].summary)
    assert "CPython" not in said(dump, "refcount-underflow")


@pytest.mark.parametrize(
    ("caller", "message", "words"),
    [
        (None, "deallocating None: bug likely caused by a refcount error", "references to None that"),
        (None, None, "references to None, True or False that"),
        ("_Py_DECREF_NO_DEALLOC", None, "used after it had been freed"),
    ],
    ids=["stripped", "stripped_and_message_lost", "debug_build"],
)
def test_pythons_check_of_a_reference_count_says_as_much_as_is_known(caller, message, words):
    python = (made_up.native(name, made_up.LIBPYTHON) for name in ("_Py_FatalRefcountErrorFunc", caller))
    crash = {"last_output": message, "last_output_source": message and "stack"}
    frames = made_up.native("abort", made_up.LIBC), *python, made_up.python("release")
    dump = diagnosed(made_up.dump(*frames, type="SIGABRT / SI_TKILL", address=None, crash=crash))
    assert words in dump.findings[0].summary


def test_another_fatal_error_of_python_is_no_lost_reference(crash):
    assert stated(crash("ctypes.pythonapi.Py_FatalError(b'no state for None')")) == ["abort-called"]


def has_masked_links():
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 32)


@pytest.mark.skipif(not has_masked_links(), reason="an older malloc leaves a valid pointer in a free block")
def test_pointer_read_from_a_freed_block_is_a_use_after_free(crash):
    dump = crash("lib.use_after(lib.close_document)")
    assert (stated(dump)[0], dump.findings[0].confidence) == ("use-after-free", "likely")
    # malloc's link is the block's address, shifted: near null where the heap lies low.
    assert stated(dump)[1:] in (["unmapped-address"], ["null-dereference"])
    assert "freed, in count_pages" in dump.findings[0].summary


def test_bad_pointer_in_a_live_block_is_no_use_after_free(crash):
    assert stated(crash("lib.use_after(lib.damage_document)")) == ["unmapped-address"]


ARRAYS = """
    import numpy
    lib.label.argtypes = ctypes.py_object, ctypes.py_object
    def count(scan, crop):
        lib.label({})
    scan = numpy.ones((3, 4, 5))
    count(scan, scan[:, 4:])
"""


@pytest.mark.wide
def test_empty_array_that_the_call_was_given_is_named(crash):
    pytest.importorskip("numpy")
    dump = crash(ARRAYS.format("crop, scan"))
    assert (stated(dump), dump.findings[0].confidence) == (["empty-array", "null-dereference"], "likely")
    assert "`crop` (float64, shape (3, 0, 5)), which is empty" in dump.findings[0].summary


@pytest.mark.wide
@pytest.mark.parametrize(("arguments", "is_hinted"), [("scan, crop", True), ("scan, scan", False)])
def test_empty_array_that_is_secondary_or_unused_is_not_blamed(crash, arguments, is_hinted):
    pytest.importorskip("numpy")
    dump = crash(ARRAYS.format(arguments))
    assert (stated(dump), "empty-array" in hints(dump)) == (["null-dereference"], is_hinted)


@with_gil
def test_heap_damage_that_shutdown_only_uncovers_is_not_blamed_on_shutdown(crash):
    source = """
        sys.rows = bytes(5000)
        ctypes.memset(id(sys.rows) - 8, 0xFF, 8)  # the size that malloc keeps before the block
    """
    dump = crash(source)
    assert (stated(dump), dump.python.state) == (["heap-corruption"], "finalizing")


def test_library_that_frees_twice_at_shutdown_is_still_blamed_on_shutdown(tmp_path):
    source = "#include <stdlib.h>\nvoid release(void) { void* volatile block = malloc(8); free(block); free(block); }"
    library = library_from(source, tmp_path / "libtwice.so", "-w")
    script = "sys.keeper = type('Keeper', (), {'__del__': lib.release})()"
    assert stated(explain_in(tmp_path / "job", library, script)) == ["interpreter-shutdown", "heap-corruption"]


@pytest.mark.parametrize(("function", "words"), [("stop_worker", "after the message"), ("give_up", "unrelated, is")])
def test_plain_last_line_is_the_reason_only_where_a_logger_aborts(crash, function, words):
    dump = crash(f"os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2); lib.{function}()")
    assert dump.findings[0].summary.endswith(f'{words} "Worker: destroyed while running".')


@pytest.mark.parametrize(("is_home", "line"), [(False, "job.py:"), (True, "labels.py:1")])
def test_file_of_a_wheel_outside_site_packages_is_not_the_users(tmp_path, is_home, line):
    folder = tmp_path / "target" / "imaging"
    library = library_from(SOURCE, folder / "libimaging.so", "-w")
    (folder / "labels.py").write_text("def label(lib): lib.label(0, 0)\n")
    installed(folder.parent, "imaging", "1.0")
    source = f"""
        sys.path.insert(0, {str(folder)!r}); import labels
        os.chdir({str(folder if is_home else tmp_path)!r})
        labels.label(lib)
    """
    assert f"called from {line}" in explain_in(tmp_path / "job", library, source).findings[0].summary
