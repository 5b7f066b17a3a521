"""concurrent-use, on real overlapping calls and on threads that only look like them."""

import pytest

from support import made_up
from support.diagnosing import diagnosed, hints, library_from, said, stated

SOURCE = r"""
    #include <pthread.h>
    #include <stdlib.h>
    #include <unistd.h>
    static volatile int entered, freed;
    static char* volatile rows;
    static void await(volatile int* flag) { while (!*flag) {} }
    int has_entered(void) { return entered; }
    void grow(void) { entered = 1; while (!rows) {} free(rows); freed = 1; for (;;) {} }
    int search(void) { char* mine = rows = malloc(64 << 20); await(&freed); return mine[1 << 20]; }
    void compute(void) { entered = 1; for (;;) {} }
    void idle(void) { entered = 1; for (;;) pause(); }
    void start_own_thread(void) { pthread_t id; pthread_create(&id, 0, (void*)grow, 0); }
    int read_at(int* volatile address) { return *address; }
    int report(int depth) { volatile char text[200] = {0}; return report(depth + 1) + text[0]; }
    int log_error(void) { char* volatile text = malloc(40); return log_error() + text[0]; }
    void search_on_pool(void) { pthread_t id; pthread_create(&id, 0, (void*)search, 0); pthread_join(id, 0); }
"""
SCRIPT = """
    import time
    store = ctypes.CDLL({path!r})
    def serve(): store.{other}()
    threading.Thread(target=serve, daemon=True).start()
    while not store.has_entered(): time.sleep(0.01)
    time.sleep(0.05); {call}
"""


@pytest.fixture
def overlap(explain, tmp_path):
    """The dump of `call`, made while another Python thread calls `other`."""

    def run(other, call, name="libstore.so"):
        path = library_from(SOURCE, tmp_path / name, "-w")
        return explain(SCRIPT.format(path=str(path), other=other, call=call))

    return run


@pytest.mark.parametrize("call", ["store.search()", "store.search_on_pool()"])
def test_two_threads_that_are_only_in_the_same_library_give_a_hint_with_both_lines(overlap, call):
    dump = overlap("grow", call)
    assert (stated(dump), hints(dump)) == (["unmapped-address"], ["concurrent-use"])
    assert "libstore.so at once, from job.py:9 and job.py:6" in dump.findings[1].summary
    assert "was in grow (libstore.so" in said(dump, "concurrent-use")


def test_any_crash_counts_in_a_library_that_is_not_thread_safe(overlap):
    dump = overlap("compute", "store.read_at(None)", "libnetcdf.so")
    assert stated(dump) == ["concurrent-use", "null-dereference"]
    assert "libnetcdf is not thread-safe" in dump.findings[0].summary


def test_race_does_not_erase_a_stack_overflow(overlap):
    dump = overlap("compute", "store.report(0)", "libnetcdf.so")
    assert (stated(dump), dump.findings[0].confidence) == (["stack-overflow"], "certain")
    assert "concurrent-use" in hints(dump)


def test_a_recursion_is_not_blamed_on_its_input_where_a_race_may_have_started_it(overlap):
    best = overlap("compute", "store.log_error()", "libnetcdf.so").findings[0]
    assert best.summary.endswith("Each level has other data.")
    assert "libnetcdf is not thread-safe" in best.unexplained
    assert "segvcatch why" in best.unexplained


@pytest.mark.parametrize(("other", "name"), [("idle", "libnetcdf.so"), ("compute", "libstore.so")])
def test_overflow_of_a_lone_thread_or_in_another_library_is_no_race(overlap, other, name):
    assert "concurrent-use" not in [finding.id for finding in overlap(other, "store.report(0)", name).findings]


@pytest.mark.parametrize(
    ("other", "call", "name"),
    [("compute", "store.read_at(None)", "libstore.so"), ("grow", "store.search()", "libtorch_cpu.so")],
)
def test_null_pointer_or_a_thread_safe_library_is_no_race(overlap, other, call, name):
    assert len(overlap(other, call, name).findings) == 1


def test_pointer_that_both_threads_merely_have_in_a_register_is_no_link(explain, tmp_path):
    source = f"""
        import time
        store = ctypes.CDLL({str(library_from(SOURCE, tmp_path / "libstore.so", "-w"))!r})
        unused = [ctypes.create_string_buffer(4096)] * 5
        threading.Thread(target=lambda: store.compute(None, *unused), daemon=True).start()
        while not store.has_entered(): time.sleep(0.01)
        store.read_at(None, *unused)
    """
    dump = explain(source)
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


@pytest.mark.parametrize(
    ("other", "call"),
    [
        ("idle", "store.read_at(None)"),
        ("start_own_thread", "store.search()"),
        ("start_own_thread", "store.search_on_pool()"),
        ("compute", "lib.write_null()"),
    ],
)
def test_waiting_thread_own_threads_and_another_library_are_no_second_party(overlap, other, call):
    assert "concurrent-use" not in [finding.id for finding in overlap(other, call, "libnetcdf.so").findings]


@pytest.mark.parametrize(
    ("workers", "name", "is_hinted"), [(3, "libnetcdf.so", True), (1, "libnetcdf.so", False), (3, "libstore.so", False)]
)
def test_idle_workers_of_the_same_pool_give_a_hint(explain, tmp_path, workers, name, is_hinted):
    source = f"""
        from concurrent.futures import ThreadPoolExecutor
        store = ctypes.CDLL({str(library_from(SOURCE, tmp_path / name, "-w"))!r})
        def read_day(): store.read_at(None)
        pool, all_started = ThreadPoolExecutor({workers}), threading.Barrier({workers})
        list(pool.map(lambda _: all_started.wait(), range({workers})))
        pool.submit(read_day).result()
    """
    dump = explain(source)
    assert (stated(dump), hints(dump)) == (["null-dereference"], ["concurrent-use"] * is_hinted)
    assert not is_hinted or "libnetcdf is not thread-safe, and this is one of 3 worker" in said(dump, "concurrent-use")


def test_workers_that_take_turns_under_a_lock_give_no_hint(explain, tmp_path):
    source = f"""
        import time
        from concurrent.futures import ThreadPoolExecutor
        store, lock = ctypes.CDLL({str(library_from(SOURCE, tmp_path / "libnetcdf.so", "-w"))!r}), threading.Lock()
        def read_day(all_started):
            all_started.wait()
            with lock:
                time.sleep(0.5)
                store.read_at(None)
        list(ThreadPoolExecutor(2).map(read_day, [threading.Barrier(2)] * 2))
    """
    assert [finding.id for finding in explain(source).findings] == ["null-dereference"]


HDF5 = made_up.module(f"{made_up.SITE}/netCDF4.libs/libhdf5-0b47eb58.so.310", made_up.package("netCDF4"))
READER = made_up.python("read_day", line=19)


@pytest.mark.parametrize(("wait", "is_race"), [("take_gil", True), ("PyThread_acquire_lock_timed", False)])
def test_thread_between_two_calls_counts_unless_it_waits_for_a_lock(wait, is_race):
    frames = made_up.native("__futex_abstimed_wait_common", made_up.LIBC), made_up.native(wait, made_up.LIBPYTHON)
    other = made_up.thread(*frames, READER, thread_id=7)
    dump = diagnosed(made_up.dump(made_up.native("H5SL_search", HDF5), READER, others=[other]))
    assert ("concurrent-use" in stated(dump)) == is_race


@pytest.mark.parametrize("readers", [1, 2])
def test_heap_damage_that_a_bystander_notices_is_put_down_to_two_readers(readers):
    others = [made_up.thread(made_up.native("H5Dread", HDF5), READER, thread_id=7 + n) for n in range(readers)]
    frames = made_up.native("_int_malloc", made_up.LIBC), made_up.native("sum", made_up.NUMPY), made_up.python("total")
    assert ("concurrent-use" in stated(diagnosed(made_up.dump(*frames, others=others)))) == (readers == 2)


@pytest.mark.parametrize(("second", "is_likely"), [("first", True), ("Tree()", False)])
def test_calls_that_were_given_one_object_of_the_library_are_a_likely_race(explain, tmp_path, second, is_likely):
    path = library_from(SOURCE, tmp_path / "forest" / "libstore.so", "-w")
    source = f"""
        import time
        store = ctypes.CDLL({str(path)!r})
        Tree = type("Tree", (), {{"__module__": "forest", "_as_parameter_": None}})
        def call(function, tree): function(tree)
        first = Tree()
        threading.Thread(target=call, args=(store.compute, first), daemon=True).start()
        while not store.has_entered(): time.sleep(0.01)
        call(store.read_at, {second})
    """
    dump = explain(source)
    assert ("concurrent-use" in stated(dump)) == is_likely
    assert ("the same forest.Tree" in dump.findings[0].summary) == is_likely
