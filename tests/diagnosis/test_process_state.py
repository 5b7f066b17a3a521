"""interpreter-shutdown, exit-race, forked-child, gil-not-held and freed-python-object."""

import sysconfig

import pytest

from support.diagnosing import hints, library_from, said, stated
from support.native import with_gil

FORK = "\nif os.fork() == 0: lib.write_null()\nos.wait(); os._exit(0)"


def test_crash_in_an_exit_handler_of_c_came_after_python_had_finalized(explain):
    dump = explain("lib.crash_at_exit()")
    assert stated(dump) == ["interpreter-shutdown", "null-dereference"]
    assert dump.findings[0].summary.startswith("Python had finalized when the main thread crashed")


def test_crash_in_a_late_destructor_came_while_python_was_finalizing(explain):
    dump = explain("class Handle:\n    def __del__(self, close=lib.write_null): close()\nhandle = Handle()")
    assert dump.findings[0].summary.startswith("Python was finalizing")


@pytest.mark.parametrize(
    "source",
    [
        "import atexit; atexit.register(lib.write_null)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), lib.write_null())).start()",
    ],
)
def test_work_that_python_still_waits_for_is_no_shutdown(explain, source):
    assert stated(explain(source)) == ["null-dereference"]


def test_exit_from_native_code_is_named_when_another_thread_crashes(explain):
    dump = explain("lib.hold_exit_for_thread(); lib.leave()")
    assert stated(dump) == ["exit-race", "null-dereference"]
    assert "leave (libmishaps.so" in said(dump, "exit-race")


def test_plain_bug_in_a_library_whose_threads_the_child_lost_gives_only_a_hint(explain):
    dump = explain("lib.start_thread_for(lib.wait_forever)" + FORK)
    assert (stated(dump), hints(dump)) == (["null-dereference"], ["forked-child"])


def test_child_that_crashes_as_it_joins_a_thread_that_it_lost(explain, tmp_path):
    source = """
        #include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        static pthread_t* volatile worker;
        void start(void) { pthread_create(worker = malloc(8), 0, (void*)pause, 0); }
        void forget(void) { *worker = 4096; }
        int stop(void) { return pthread_join(*worker, 0) + 1; }
    """
    pool = f"pool = ctypes.CDLL({str(library_from(source, tmp_path / 'libpool.so', '-w'))!r}); pool.start()"
    dump = explain(f"{pool}\nif os.fork() == 0: pool.forget(); pool.stop()\nos.wait(); os._exit(0)")
    assert stated(dump)[0] == "forked-child"
    assert "forked from one with 2 threads, and libpool.so does not survive that" in dump.findings[0].summary
    assert "spawn" in dump.findings[0].advice


def test_fork_with_unrelated_threads_is_no_finding(explain):
    dump = explain("threading.Thread(target=threading.Event().wait).start()" + FORK)
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


def test_fork_with_no_threads_is_no_finding(explain):
    assert [finding.id for finding in explain(FORK).findings] == ["null-dereference"]


@with_gil
def test_python_api_without_the_gil_is_named(explain):
    dump = explain("lib.set_python_error()")
    assert stated(dump)[0] == "gil-not-held"
    assert "PyErr_NoMemory was called without the GIL in " in dump.findings[0].summary


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """Python code that loads an extension with bugs in its reference counts as `api`."""
    source = """
        #include <Python.h>
        void drop(PyObject* object) { Py_DECREF(object); }
        long length_of_null(void) { return PyBytes_Size(NULL); }
        void use_after_free(PyObject* kind) {
          PyObject* object = PyObject_CallObject(kind, NULL);
          Py_DECREF(object);
          PyObject_Repr(object);
        }
    """
    path = tmp_path_factory.mktemp("careless") / "libcareless.so"
    return f"api = ctypes.PyDLL({str(library_from(source, path, '-I', sysconfig.get_path('include')))!r})\n"


def test_bad_argument_with_the_gil_held_is_only_a_null_pointer(explain, careless):
    assert stated(explain(careless + "api.length_of_null()")) == ["null-dereference"]


def test_object_that_the_debug_allocator_has_poisoned(explain, careless):
    dump = explain(careless + "api.use_after_free(ctypes.py_object(object))", env={"PYTHONMALLOC": "debug"})
    assert stated(dump)[0] == "freed-python-object"
    assert "0xdd" in said(dump, "freed-python-object")


@with_gil
@pytest.mark.parametrize("size", [700, 64 << 20])
def test_object_whose_header_malloc_has_taken_back(explain, careless, size):
    # These empty malloc's cache for the size. A block that enters that cache gets a random word over its type.
    held = "held = [b'x' * size for size in [700] * 64]\n"
    dump = explain(careless + held + f"api.use_after_free(ctypes.py_object(lambda: bytes({size})))")
    assert stated(dump)[0] == "freed-python-object"


@with_gil
def test_local_that_lost_its_last_reference_is_named(explain, careless):
    source = """
def fit(size):
    buffer = bytes(size)
    api.drop(c_void_p(id(buffer)))
    return buffer[size // 2]
fit(64 << 20)
"""
    dump = explain(careless + source)
    assert stated(dump)[0] == "freed-python-object"
    assert "`buffer`" in said(dump, "freed-python-object")
    assert "`segvcatch hunt " in dump.findings[0].advice


def test_crash_while_an_object_is_being_destroyed_is_no_use_after_free(explain):
    source = """
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        capsule = new(c_void_p(1), None, lib.write_null)
        del capsule
    """
    assert stated(explain(source)) == ["null-dereference"]
