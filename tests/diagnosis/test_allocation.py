"""allocation-failed, on real failures under real limits and on crashes that only follow one."""

import pytest

from segvcatch.format import model
from support import made_up
from support.building import build_library
from support.diagnosing import diagnosed, said, stated

SOURCE = r"""
    #include <sys/mman.h>
    #include <cassert>
    #include <cstdio>
    #include <cstdlib>
    #include <cstring>
    #include <stdexcept>
    #include <vector>
    extern "C" {
    void* volatile kept;
    void unchecked(size_t size) { kept = malloc(size); *static_cast<volatile char*>(kept) = 1; }
    void unchecked_map(size_t size) { *(volatile char*)mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0) = 1; }
    void asserted(size_t size) { void* block = kept = malloc(size); assert(block != NULL); }
    void complain(size_t size) {
      if (!(kept = malloc(size))) fprintf(stderr, "memory allocation of %zu bytes failed\n", size), abort();
    }
    void use_new(size_t size) { kept = new char[size]; }
    void use_vector(long size) { kept = new std::vector<int>(size); }
    void refuse_long_name() { throw std::length_error("the name is too long"); }
    void fail_softly(size_t size) { kept = malloc(size); }
    void check_rows(int rows) { assert(rows > 0); }
    __attribute__((noinline)) void fill(volatile char* block) { *block = 1; }
    void pass_on(size_t size) { fill(static_cast<char*>(malloc(size))); kept = 0; }
    __attribute__((noinline)) int read_kept() { return *static_cast<volatile int*>(kept); }
    int fail_then_read_kept() { return !mmap(0, size_t{1} << 60, 0, MAP_PRIVATE | MAP_ANON, -1, 0) + read_kept(); }
    }
"""
LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_{}, (1 << 30, resource.RLIM_INFINITY)); "


@pytest.fixture(scope="module")
def greedy(tmp_path_factory):
    source = tmp_path_factory.mktemp("greedy") / "greedy.cpp"
    source.write_text(SOURCE)
    return f"greedy = ctypes.CDLL({str(build_library(source, source.with_name('libgreedy.so')))!r}); "


@pytest.mark.parametrize(
    ("call", "confidence", "symptom"),
    [
        ("unchecked(c_size_t(2 << 30))", "likely", "null-dereference"),
        ("pass_on(c_size_t(2 << 30))", "likely", "null-dereference"),
        ("unchecked_map(c_size_t(2 << 30))", "likely", "unmapped-address"),
        ("asserted(c_size_t(2 << 30))", "likely", "failed-assertion"),
        ("use_new(c_size_t(2 << 30))", "certain", "uncaught-cxx-exception"),
    ],
)
def test_failed_allocation_comes_before_its_symptom(explain, greedy, call, confidence, symptom):
    dump = explain(f"{greedy}{LIMIT.format('AS')}greedy.{call}")
    assert (stated(dump), dump.findings[0].confidence) == (["allocation-failed", symptom], confidence)
    assert "`ulimit -v` allows 1 GiB" in said(dump, "allocation-failed")


TO_A_FILE = "os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2); "


@pytest.mark.parametrize(
    ("before", "size", "words"),
    [
        (LIMIT.format("DATA"), 1 << 30, "of the 1 GiB that `ulimit -d` allows."),
        (LIMIT.format("AS"), 1 << 30, "of the 1 GiB that `ulimit -v` allows."),
        (LIMIT.format("AS"), 1 << 46, "this machine has"),
        ("", -8, "so the size is wrong"),
    ],
)
def test_summary_gives_the_size_and_the_limit_that_was_met(explain, greedy, before, size, words):
    dump = explain(f"{greedy}{TO_A_FILE}{before}greedy.complain(c_size_t({size}))")
    assert (stated(dump), dump.findings[0].confidence) == (["allocation-failed", "abort-called"], "certain")
    assert dump.findings[0].summary.startswith("An allocation of ")
    assert words in dump.findings[0].summary


def test_negative_size_of_a_container_is_absurd(explain, greedy):
    dump = explain(f"{greedy}greedy.use_vector(c_long(-1))")
    assert stated(dump) == ["allocation-failed", "uncaught-cxx-exception"]
    assert "more than any object can have" in dump.findings[0].summary


def test_programs_own_length_error_is_no_allocation(explain, greedy):
    assert stated(explain(f"{greedy}greedy.refuse_long_name()")) == ["uncaught-cxx-exception"]


@pytest.mark.parametrize("call", ["greedy.read_kept()", "greedy.fail_then_read_kept()", "greedy.check_rows(0)"])
def test_errno_of_an_earlier_call_is_no_finding(explain, greedy, call):
    dump = explain(f"{greedy}greedy.fail_softly(c_size_t(1 << 60)); {call}")
    assert (dump.crash_info.error_number, len(dump.findings)) == (12, 1)


def test_limit_alone_is_no_finding(explain):
    assert [finding.id for finding in explain(f"{LIMIT.format('AS')}lib.write_null()").findings] == ["null-dereference"]


def rust_abort(*functions, mappings=0, **use):
    frames = made_up.native("abort", made_up.LIBC), *map(made_up.native, functions)
    dump = made_up.dump(*frames, type="SIGABRT / SI_TKILL", address=None)
    dump.process.memory = model.Footprint(**use)
    dump.memory_map = [made_up.mapping(0x10000 + 0x1000 * n, 0x1000) for n in range(mappings)]
    return diagnosed(dump)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        ({"available_bytes": 1 << 20, "cgroup_limit_bytes": 8 << 30}, "its cgroup, limited to 8 GiB, had 1 MiB left"),
        ({"max_map_count": 100, "mappings": 100}, "all the 100 mappings that vm.max_map_count allows"),
        ({"overcommit": 2, "commit_limit_bytes": 4 << 30, "committed_bytes": 4 << 30}, "vm.overcommit_memory=2"),
        ({"overcommit": 0, "commit_limit_bytes": 4 << 30, "committed_bytes": 9 << 30}, "No limit was near"),
    ],
)
def test_rusts_failure_path_and_the_machines_limits(use, words):
    text = said(rust_abort("std::alloc::rust_oom", "alloc::alloc::handle_alloc_error", **use), "allocation-failed")
    assert "rust_oom" in text
    assert words in text


def test_rust_panic_is_no_allocation():
    assert stated(rust_abort("rust_panic", "alloc::vec::Vec<T>::remove")) == ["abort-called"]
