"""stack-overflow, stack-corruption and heap-corruption."""

import re
import resource

import pytest

from support.diagnosing import said, stated, x86_only

LIMIT_STACK = ("sh", "-c", 'ulimit -s 2048; exec "$@"', "sh")


def test_overflow_gives_the_cycle_its_depth_and_the_size_and_no_larger_stack(explain):
    dump = explain("lib.parse_forever()", wrapper=LIMIT_STACK)
    assert stated(dump) == ["stack-overflow"]
    text = said(dump, "stack-overflow")
    assert re.search(r"The cycle is (parse_sum > parse_term > parse_sum|parse_term > parse_sum > parse_term)\.", text)
    assert "stack of 2 MiB" in text
    assert "may have no end" in text
    assert "ulimit" not in text
    frames = sum(1 + frame.omitted_after for frame in dump.crashed.frames)
    assert int(re.search(r"about ([\d,]+) deep", text)[1].replace(",", "")) == pytest.approx(frames / 2, abs=30)


def test_recursion_that_follows_its_input_is_given_a_larger_stack(explain):
    dump = explain("lib.walk_long_list()", wrapper=LIMIT_STACK)
    assert [finding.id for finding in dump.findings] == ["stack-overflow"]
    assert "deeply nested" in dump.findings[0].summary
    assert "ulimit -s 65536" in dump.findings[0].advice


def test_overflow_of_a_python_thread_points_to_threading(explain):
    dump = explain("threading.stack_size(512 << 10); threading.Thread(target=lib.walk_long_list).start()")
    assert "stack of 512 KiB" in said(dump, "stack-overflow")
    assert "threading.stack_size" in said(dump, "stack-overflow")


def test_overflow_of_a_native_thread_is_found(explain):
    dump = explain("lib.start_thread_for(lib.walk_long_list); lib.wait_forever()", wrapper=LIMIT_STACK)
    assert stated(dump) == ["stack-overflow"]
    assert "Native code started this thread" in said(dump, "stack-overflow")


def test_overflow_by_one_large_frame_claims_no_recursion(explain):
    dump = explain("lib.use_huge_array()", wrapper=LIMIT_STACK)
    assert stated(dump) == ["stack-overflow"]
    assert "the frame of use_huge_array alone takes 12 MiB" in said(dump, "stack-overflow")
    assert "cycle" not in said(dump, "stack-overflow")


def test_overflow_inside_malloc_is_no_heap_corruption(explain):
    assert stated(explain("lib.allocate_forever()", wrapper=LIMIT_STACK)) == ["stack-overflow"]


def test_null_write_at_the_bottom_of_a_deep_recursion_is_no_overflow(explain):
    assert stated(explain("lib.descend_then(c_long(20_000), lib.write_null)")) == ["null-dereference"]


def test_stray_write_to_a_stacks_guard_page_is_no_overflow(explain):
    dump = explain("lib.start_thread_for(lib.touch_below_own_stack); lib.wait_forever()")
    assert "stack-overflow" not in stated(dump)
    assert stated(dump)


def test_stack_protector_names_the_function(explain):
    dump = explain("lib.overrun_guarded(c_size_t(64))")
    assert stated(dump) == ["stack-corruption"]
    assert "overrun_guarded" in said(dump, "stack-corruption")


@x86_only
def test_return_to_overwritten_address_is_not_null(explain):
    assert stated(explain("lib.overrun_unguarded(c_size_t(64))")) == ["stack-corruption"]


def test_double_free_warns_that_the_stack_may_be_innocent(explain):
    dump = explain("lib.free_twice()")
    assert stated(dump) == ["heap-corruption"]
    assert "double free" in said(dump, "heap-corruption")
    assert "may be innocent" in dump.findings[0].summary
    assert "`segvcatch why " in dump.findings[0].unexplained


def test_fault_inside_free_is_likely_heap_corruption(explain):
    finding = explain("lib.free_wild()").findings[0]
    assert (finding.id, finding.confidence) == ("heap-corruption", "likely")


def test_overrun_that_pythons_debug_allocator_finds_is_heap_corruption(explain):
    source = "data = bytearray(40); ctypes.memset(ctypes.byref(ctypes.c_char.from_buffer(data)), 1, 46); del data"
    dump = explain(source, env={"PYTHONMALLOC": "debug"})
    if any(module.symbols == "exports" and "python3" in module.filename for module in dump.modules):
        pytest.skip("this Python is stripped, so its allocator's check has no name")
    assert stated(dump) == ["heap-corruption"]


# A free-threaded build starts with 1 GiB mapped.
LIMIT_ADDRESS_SPACE = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))"


def test_stack_that_the_address_space_limit_stops_is_no_overflow(explain):
    dump = explain(f"{LIMIT_ADDRESS_SPACE}; lib.descend_with_no_room(20_000)")
    assert stated(dump) == ["stack-cannot-grow"]
    assert dump.findings[0].confidence == "certain"
    assert "`ulimit -v` allows (2 GiB) was used up" in dump.findings[0].summary
    assert "descend_then recursed" in said(dump, "stack-cannot-grow")


def test_stack_that_meets_its_own_limit_is_an_overflow_under_an_address_space_limit_too(explain):
    assert stated(explain(f"{LIMIT_ADDRESS_SPACE}; lib.parse_forever()")) == ["stack-overflow"]


def test_recursion_that_itself_used_up_the_address_space_is_named_in_the_summary(explain):
    unlimited = ("sh", "-c", 'ulimit -s unlimited && ulimit -v 200000 && exec "$@"', "sh")
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack has a hard limit here")
    dump = explain("lib.allocate_forever()", wrapper=unlimited)
    assert stated(dump) == ["stack-cannot-grow"]
    assert "allocate_forever recursed" in dump.findings[0].summary
