"""A correct program gives the same results, whatever it asks of the allocator or the system."""

import shutil
import sys

import pytest

from support.building import build_library
from support.hunting import assert_clean, count_before, facts_of

KEEPS_PROMISES = "assert (line := heap.keeps_promises()) == 0, f'heap.cpp:{line}'"


@pytest.mark.parametrize("flags", [[], ["--mprotect"], ["--underflow"], ["--slack", "100"], ["--sample", "2"]], ids=str)
def test_the_allocator_keeps_the_promises_of_malloc(hunt, flags):
    assert_clean(hunt(KEEPS_PROMISES, *flags))


def test_threads_and_forks_share_the_allocator(hunt, guards):
    # With so small a budget, slots are used again and again.
    job = hunt("assert heap.survives_threads_and_forks(10) == 0", "--budget", "8MB", *guards)
    assert_clean(job)
    assert count_before("processes", job) == 11


def test_a_signal_handler_may_allocate_within_malloc(hunt):
    assert_clean(hunt("assert heap.survives_signals(300) == 0"))


def test_a_buffer_that_grows_by_small_steps_is_not_copied_at_each(hunt):
    job = hunt(
        """
        block = heap.make(1)
        for size in range(1 << 20, 2 << 20, 1 << 10):
            block = heap.resize(block, size)
        """
    )
    assert_clean(job)
    assert count_before("too large, or resized too often", job) == 1


def test_a_library_that_binds_to_libc_first_frees_guarded_blocks(hunt, heap_library, tmp_path):
    shutil.copy(heap_library, tmp_path / "libdeep.so")
    job = hunt(
        f"""
        deep = ctypes.CDLL("{tmp_path}/libdeep.so", os.RTLD_DEEPBIND)
        deep.drop(ctypes.c_long(heap.make(10)))
        """
    )
    assert_clean(job)


def test_a_read_that_could_have_overflowed_but_did_not_is_left_alone(hunt):
    assert_clean(hunt("r, w = os.pipe(); os.write(w, b'abc'); assert Longs(None).read(r, heap.make(16), 999) == 3"))


def test_other_programs_run_as_usual_and_the_pythons_below_them_are_hunted(hunt):
    shell = ["sh", "-c", 'seq 3 | sort -r; exec "$@"', "sh", sys.executable]
    job = hunt("import subprocess; subprocess.run(['true'], check=True); heap.load(heap.make(16), 16)", launcher=shell)
    assert (job.stdout, facts_of(job)[0]) == ("3\n2\n1\n", "overflow")


@pytest.fixture
def other_allocator(tmp_path):
    """It has operators of its own, as jemalloc and tcmalloc do."""
    (tmp_path / "other.cpp").write_text(
        """
        extern "C" void* __libc_malloc(unsigned long);
        extern "C" void __libc_free(void*);
        extern "C" void* malloc(unsigned long size) { return __libc_malloc(size); }
        extern "C" void free(void* block) { __libc_free(block); }
        void operator delete(void* block) noexcept { __libc_free(block); }
        """
    )
    return lambda name: build_library(tmp_path / "other.cpp", tmp_path / name)


def test_a_known_allocator_is_taken_out_of_the_way(hunt, other_allocator):
    job = hunt("heap.load(heap.make(16), 16)", env={"LD_PRELOAD": other_allocator("libjemalloc.so.2")})
    assert facts_of(job)[0] == "overflow"
    assert "libjemalloc.so.2 was left out of LD_PRELOAD" in job.stderr


@pytest.mark.parametrize("order", ["$LD_PRELOAD:{}", "{}:$LD_PRELOAD"])
def test_an_allocator_that_a_launcher_preloads_is_named(hunt, other_allocator, order):
    library = other_allocator("libother.so")
    shell = ["sh", "-c", f'LD_PRELOAD={order.format(library)} exec "$@"', "sh", sys.executable]
    job = hunt(f"heap.drop_aligned_object(heap.make_aligned_object()); {KEEPS_PROMISES}", launcher=shell)
    assert_clean(job)
    assert f"{library} replaces malloc" in job.stderr
