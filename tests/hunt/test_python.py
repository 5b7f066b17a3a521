"""What depends on the interpreter: its objects, frames, imports, threads and its end."""

import pytest

from support.crashing import assert_in_order, functions
from support.hunting import assert_clean, block_of, count_before, facts_of
from support.native import IS_FREE_THREADED, with_gil

# Each but the first has a free list. The other objects of its kind that are made first use that list up.
OBJECTS = {"Settings": "Settings()", "float": "float(n)", "tuple": "(n, n)", "list": "[n]", "dict": "{n: n}"}


@with_gil
@pytest.mark.parametrize(("name", "expression"), [*OBJECTS.items(), ("int", "n * 1000")])
def test_a_reference_count_bug_names_the_code_that_freed_the_object(hunt, name, expression):
    job = hunt(
        f"""
        class Settings:
            pass
        def build(n):
            return {expression}
        def steal(address):
            ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
        kept = [build(n) for n in range(300)]
        steal(id(kept[-1]))
        repr(kept[-1])
        """
    )
    block = block_of(job)
    assert (block["error"], block["function"], block["python_type"]) == ("use-after-free", "PyObject_Malloc", name)
    assert (functions(block["allocated"], "python")[0], functions(block["freed"], "python")[0]) == ("build", "steal")


@with_gil
def test_the_stack_of_an_object_is_short_and_says_so(hunt):
    job = hunt(
        """
        def recurse(depth):
            return recurse(depth - 1) if depth else id(bytes(depth + 99))
        heap.load(recurse(200), 0)
        """
    )
    stack = block_of(job)["allocated"]
    assert (functions(stack, "python"), stack["truncated"]) == (["recurse"] * 16, True)


def test_a_buffer_of_pythons_is_guarded_unless_objects_are_left_out(hunt):
    source = "b = ctypes.create_string_buffer(64); heap.load(ctypes.addressof(b), 64)"
    assert facts_of(hunt(source)) == ("overflow", 64, 64, "access")
    assert_clean(hunt(source, "--no-objects"))


def test_frames_outlive_their_code_and_its_address(hunt):
    job = hunt(
        """
        for number in range(50):
            scope = {"heap": heap}
            exec(compile("\\n" * number + f"def make{number}(): return heap.make(32)", f"file{number}", "exec"), scope)
            block = scope.pop(f"make{number}")()
        heap.store(block, 32)
        """,
        "--no-objects",  # so that each code object gets the address of the last
    )
    frame = [frame for frame in block_of(job)["allocated"]["frames"] if frame["language"] == "python"][1]
    assert (frame["function"], frame["file"], frame["line"]) == ("make49", "file49", 50)


def test_python_frames_lie_between_the_native_ones_that_run_them(hunt):
    job = hunt(
        """
        import threading
        blocks = []
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        def compare(left, right):
            blocks.append(heap.make(32))
            return 0
        def generate():
            yield libc.qsort(heap.make(2), 2, 1, ctypes.cast(compare, ctypes.c_void_p).value)
        thread = threading.Thread(target=lambda: next(generate()))
        thread.start(), thread.join()
        heap.store(blocks[0], 32)
        """
    )
    assert_in_order(job.dump["crash_info"]["block"]["allocated"], "make", "compare", "qsort", "generate", "run")


@pytest.mark.parametrize(
    ("folder", "flags", "is_guarded"),
    [
        ("src", [], True),
        ("site-packages", [], False),
        ("site-packages", ["--imports"], True),
        ("site-packages", ["--only", "tables"], True),
    ],
)
def test_imports_of_installed_packages_are_left_out_unless_asked_for(hunt, tmp_path, folder, flags, is_guarded):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "tables.py").write_text("from __main__ import heap\ntable = heap.make(64)")
    job = hunt("import tables; heap.load(tables.table, 64)", *flags, env={"PYTHONPATH": tmp_path / folder})
    assert len(job.paths) == is_guarded
    assert is_guarded or count_before("in imports", job) > 0


def test_the_interpreter_behaves_as_usual(hunt, tmp_path):
    (tmp_path / "failing.py").write_text("import warnings; warnings.warn('old', stacklevel=2); 1 / 0")
    job = hunt(
        """
        import _thread, gc, threading, traceback, tracemalloc, warnings, weakref
        with warnings.catch_warnings(record=True) as warned:
            try:
                import failing
            except ZeroDivisionError as error:
                files = [os.path.basename(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        assert (files, warned[0].filename) == (["job.py", "failing.py"], __file__)

        def nest():  # freeing this must not recurse
            nested = None
            for _ in range(5000):
                nested = [({0: nested},)]
        threading.stack_size(512 << 10)
        thread = threading.Thread(target=nest)
        thread.start(), thread.join()

        class Cycle(list):
            pass
        cycle = Cycle()
        cycle.append(cycle)
        reference = weakref.ref(cycle)
        del cycle
        gc.collect()
        assert reference() is None

        tracemalloc.start()
        kept = bytearray(100_000)
        assert tracemalloc.get_traced_memory()[0] >= len(kept)
        tracemalloc.stop()

        # These run on, without the GIL, while Python frees their frames. They must be in the library by then: a
        # thread that is still starting, or still giving up the GIL, really does use its freed state.
        for _ in range(2):
            _thread.start_new_thread(lambda: heap.churn_for_ever(), ())
        while heap.count_churners() < 2:
            pass
        """,
        env={"PYTHONPATH": tmp_path},
    )
    assert_clean(job)
    assert ("free-threaded" in job.stderr) == IS_FREE_THREADED


@pytest.mark.parametrize(
    "env", [{"PYTHONMALLOC": "debug"}, {"PYTHONMALLOC": "malloc"}, {"PYTHONTRACEMALLOC": "1", "PYTHONDEVMODE": "1"}]
)
def test_pythons_own_debugging_aids_still_work(hunt, env):
    if IS_FREE_THREADED and "malloc" in env.values():
        pytest.skip("a free-threaded build needs mimalloc")
    source = "import json, tracemalloc; kept = [bytes(n) for n in range(2000)]; tracemalloc.stop(); del kept"
    assert_clean(hunt(source, env=env))
