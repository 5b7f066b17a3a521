"""Arrays whose memory is gone, accesses past their ends, and crashes that only look like those."""

import pytest

from segvcatch.diagnosis import diagnose
from support.diagnosing import library_from, said, stated, x86_only

pytestmark = pytest.mark.wide

NUMPY = """
    import numpy as np
    libc = ctypes.CDLL(None)
    libc.mmap.restype = c_void_p
    def mapped(pages, dtype="i8", then_unmapped=0):
        start = libc.mmap(None, c_size_t(4096 * (pages + then_unmapped)), 3, 0x22, -1, c_long(0))
        libc.munmap(c_void_p(start + 4096 * pages), c_size_t(4096 * then_unmapped))
        return np.frombuffer((ctypes.c_char * (4096 * pages)).from_address(start), dtype)
    def pointer(array):
        return c_void_p(array.ctypes.data)
    def unmap(array):
        libc.munmap(pointer(array), c_size_t(array.nbytes))
"""
TORCH = """
    import torch
    def released(*shape, **options):
        tensor = torch.ones(*shape, **options)
        tensor.untyped_storage().resize_(0)
        return tensor
"""


def job(prelude, *lines):
    return prelude + "    def work():\n" + "".join(f"        {line}\n" for line in lines) + "    work()"


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    source = """
        long pick(const long* values, long index) { return values[index]; }
        long add_up(const volatile long* values) { for (long sum = 0, i = 0;; ++i) sum += values[i]; }
        #ifdef __x86_64__
        void pick_in_two_steps(const long* values, long index) {
            asm volatile(
                "lea (%0,%1,8), %%rax; .fill 40, 1, 0x90; mov (%%rax), %%rax" :: "D"(values), "S"(index) : "rax");
        }
        #endif
    """
    return f"loops = ctypes.CDLL({str(library_from(source, tmp_path_factory.mktemp('lib') / 'libloops.so', '-O2'))!r})"


def test_an_array_over_closed_shared_memory_is_named_by_its_shape(explain):
    dump = explain("""
        import numpy as np
        from multiprocessing.shared_memory import SharedMemory
        def attach():
            block = SharedMemory(create=True, size=1 << 16)
            block.unlink()
            return np.ndarray((64, 128), np.float64, block.buf)
        attach() * 2
    """)
    assert stated(dump) == ["dangling-buffer", "unmapped-address"]
    assert "a temporary array (float64, shape (64, 128)), whose memory is no longer mapped" in dump.findings[0].summary


def test_the_unmapped_array_is_named_among_healthy_ones(explain):
    dump = explain(job(NUMPY, "ones, rows = np.ones(512), mapped(1)", "unmap(rows)", "np.concatenate([ones, rows])"))
    assert stated(dump)[0] == "dangling-buffer"
    assert "`rows`" in dump.findings[0].summary


def test_a_released_tensor_is_the_cause_of_its_null_read(explain):
    dump = explain(job(TORCH, "unused, state = released(8), {'weight': released(16, 16)}", "state['weight'].sum()"))
    assert stated(dump) == ["dangling-buffer", "null-dereference"]
    assert dump.findings[0].confidence == "certain"
    assert "`state['weight']` (float32, shape (16, 16)), whose storage has been released" in dump.findings[0].summary
    assert "unused" not in said(dump, "dangling-buffer")


def test_a_tensor_that_autograd_saved_is_only_the_likely_cause(explain):
    lines = "x, scale = torch.ones(64, requires_grad=True), torch.ones(64)", "loss = (x * scale).sum()"
    dump = explain(job(TORCH, *lines, "scale.untyped_storage().resize_(0)", "loss.backward()"))
    assert (dump.findings[0].id, dump.findings[0].confidence) == ("dangling-buffer", "likely")
    assert "`scale`" in dump.findings[0].summary


def test_a_pools_thread_is_explained_by_its_callers_array(explain, tmp_path):
    source = """
        #include <pthread.h>
        static void* first(void* values) { return *(void**)values; }
        void in_thread(void* values) { pthread_t id; pthread_create(&id, 0, first, values); pthread_join(id, 0); }
    """
    pool = f"ctypes.CDLL({str(library_from(source, tmp_path / 'libpool.so'))!r})"
    # The new thread's stacks are too large to take the page's place.
    dump = explain(
        job(NUMPY, f"pool, rows = {pool}, mapped(3)[512:1024]", "unmap(rows)", "pool.in_thread(pointer(rows))")
    )
    assert dump.crashed.thread_id != dump.pid
    assert stated(dump)[0] == "dangling-buffer"
    assert "`rows`" in dump.findings[0].summary


def test_tensors_with_no_data_do_not_explain_an_unrelated_null(explain):
    tensors = "torch.empty(0), torch.empty(9, device='meta'), torch.eye(3).to_sparse(), released(16)"
    dump = explain(job(TORCH, f"empty, meta, sparse, shard = {tensors}", "lib.write_null()"))
    assert [finding.id for finding in dump.findings] == ["null-dereference"]


def test_a_devices_memory_is_never_said_to_be_unmapped(explain):
    """A GPU's addresses are not in the process's map. No GPU is at hand, so a real dump's array is moved to one."""
    dump = explain(job(NUMPY, "rows = mapped(1)", "unmap(rows)", "lib.load_from(pointer(rows))"))
    assert stated(dump)[0] == "dangling-buffer"
    next(local for frame in dump.crashed.frames for local in frame.locals if local.name == "rows").device = "cuda:0"
    dump.findings = []
    diagnose(dump)
    assert stated(dump) == ["unmapped-address"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["rows = np.memmap('rows', 'f8', 'w+', shape=9999)", "os.truncate('rows', 0)", "rows.sum()"],
            "mapped-file-truncated",
        ),
        (["rows = mapped(1)", "libc.mprotect(pointer(rows), 4096, 1)", "rows += 1"], "read-only-memory"),
        (["rows = mapped(1)", "libc.mprotect(pointer(rows), 4096, 0)", "rows.sum()"], "protected-memory"),
        (["rows = mapped(1)", "unmap(rows)", "lib.write_null()"], "null-dereference"),
        (["rows = np.ones(4)", "lib.load_from(c_void_p(1 << 44), pointer(rows))"], "unmapped-address"),
        (["rows = np.ones(4)", "lib.load_element(None, c_long(1 << 41), pointer(rows))"], "unmapped-address"),
    ],
    ids=["truncated_file", "read_only", "protected", "unused_array", "wild_pointer", "index_of_another_pointer"],
)
def test_other_faults_near_an_array_keep_their_own_cause(explain, lines, cause):
    dump = explain(job(NUMPY, *lines))
    assert stated(dump)[0] == cause
    assert not {"dangling-buffer", "out-of-bounds"} & {finding.id for finding in dump.findings}


def test_a_shape_that_outgrows_its_buffer_is_out_of_bounds(explain):
    dump = explain(job(NUMPY, "np.lib.stride_tricks.as_strided(mapped(1, then_unmapped=1), [1024]).sum()"))
    assert stated(dump) == ["out-of-bounds", "unmapped-address"]
    assert "its shape and strides are wrong" in dump.findings[0].summary


@pytest.mark.parametrize(
    ("call", "distance", "confidence"),
    [
        ("pick(pointer(rows), c_long(1 << 41))", f"{(1 << 41) - 511:,} elements past the end", "certain"),
        ("pick(pointer(rows), c_long(-(1 << 41)))", f"{1 << 41:,} elements before the start", "certain"),
        ("pick(pointer(rows), 512)", "just past the end", "certain"),
        ("add_up(pointer(rows), pointer(rows), pointer(rows), pointer(rows))", "just past the end", None),
        pytest.param("pick(pointer(rows), c_long(1 << 55))", "elements past the end", "certain", marks=x86_only),
        pytest.param("pick_in_two_steps(pointer(rows), c_long(1 << 41))", "past the end", "likely", marks=x86_only),
    ],
    ids=["far", "negative", "one_past", "loop", "not_canonical", "computed_earlier"],
)
def test_an_index_is_tied_to_its_array_by_the_registers(explain, loops, call, distance, confidence):
    dump = explain(job(NUMPY, loops, "other, rows = np.ones(4), mapped(1, then_unmapped=1)", f"loops.{call}"))
    assert stated(dump) == ["out-of-bounds", "unmapped-address"]
    assert f"{distance} of the array `rows` (int64, shape (512,))" in dump.findings[0].summary
    assert confidence in (None, dump.findings[0].confidence)


def test_numba_names_the_array_that_it_indexed_and_not_the_one_with_the_index(explain):
    dump = explain("""
        import numba, numpy as np
        @numba.njit
        def count(labels, totals):
            for label in labels:
                totals[label] += 1
        count(np.array([2, 1 << 43]), np.zeros(10, "f4"))
    """)
    assert stated(dump)[0] == "out-of-bounds"
    assert (
        f"{(1 << 43) - 9:,} elements past the end of a temporary array (float32, shape (10,))"
        in dump.findings[0].summary
    )
