"""Every thread is captured, whoever started it and whatever it is doing."""

import pytest

from support.building import build_library
from support.crashing import assert_in_order, crashing_thread, functions
from support.native import assert_whole_crash, decoded, deny, needs_kernel, processes_in, python_frames, soft_errors


def others(document):
    return [thread for thread in document["threads"] if thread is not crashing_thread(document)]


def count_in(document, function):
    return sum(function in functions(thread) for thread in others(document))


def test_a_thread_that_python_never_saw_crashes(die):
    dump = die("lib.run_in_thread(lib.fault)").dump
    assert_in_order(crashing_thread(dump), "write_at", "fault", "call")
    assert crashing_thread(dump)["unwound"]
    assert not python_frames(crashing_thread(dump))
    assert_in_order(next(t for t in dump["threads"] if t["thread_id"] == dump["pid"]), "run_in_thread", "work")


@needs_kernel
def test_two_thousand_threads_all_have_registers_and_frames(die):
    raw = die("lib.start_threads(lib.idle, 2000); lib.wait_for_threads(2000); lib.fault()").raw
    assert len(raw["threads"]) == 2001
    assert all(thread["unwound"] and len(thread["frames"][0]["registers"]) >= 18 for thread in raw["threads"])
    assert raw["soft_errors"] == []


def test_a_forked_child_leaves_its_own_dump(die):
    crash = die("""
        lib.start_threads(lib.idle, 2)
        lib.wait_for_threads(2)
        child = os.fork()
        if child == 0:
            lib.fault()
        print(os.getpid(), child, os.waitpid(child, 0)[1] & 127)
    """)
    parent, child, number = map(int, crash.stdout.split())
    assert_whole_crash(crash, status=0)
    assert (crash.raw["pid"], number) == (child, 11)
    fork = crash.raw["process"]["fork"]
    assert (fork["parent_pid"], len(fork["thread_starts"])) == (parent, 1)
    assert fork["parent_threads"] >= 3


OVERFLOWS = {
    "main": "lib.overflow()",
    "python_thread": "thread = threading.Thread(target=lib.overflow); thread.start(); thread.join()",
    "std_thread": "lib.run_in_thread(lib.overflow)",
}


@pytest.mark.parametrize("late_library", [False, True], ids=["loaded_before", "loaded_after"])
@pytest.mark.parametrize("where", OVERFLOWS)
def test_a_stack_overflow_is_reported_on_any_thread(die, where, late_library):
    crash = die(OVERFLOWS[where], late_library=late_library)
    assert crash.status == -11
    thread = crashing_thread(crash.dump)
    assert_in_order(thread, "descend", "descend", "overflow")
    assert sum(frame.get("omitted_after", 0) for frame in thread["frames"]) > 50_000
    assert int(thread["stack_end"], 16) - int(thread["stack_start"], 16) > 4 << 20


@needs_kernel
def test_an_overflow_of_a_large_stack_with_uneven_frames_is_unwound_to_its_start(die):
    crash = die("threading.stack_size(32 << 20); threading.Thread(target=lib.descend_evenly, args=[0]).start()")
    thread = crashing_thread(crash.raw)
    assert thread["unwound"]
    assert {frame.get("trust") for frame in thread["frames"][1:]} == {"cfi", None}
    assert sum(frame.get("omitted_after", 0) for frame in thread["frames"]) > 250_000


@pytest.mark.parametrize("flags", [["-fno-plt"], ["-Wl,-z,now,-z,relro"], ["-Wl,-z,lazy"]], ids=lambda flags: flags[0])
@pytest.mark.parametrize("order", ["before", "after"])
def test_threads_of_any_kind_of_library_get_an_alternate_stack(die, tmp_path, flags, order):
    source = tmp_path / "starter.cpp"
    source.write_text(
        '#include <pthread.h>\nextern "C" void start(void* (*work)(void*))'
        "{ pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); }"
    )
    library = build_library(source, tmp_path / "libstarter.so", *flags)
    load = f"starter = ctypes.CDLL({str(library)!r}); starter.start(lib.nothing)"
    crash = die(load * (order == "after"), "starter.start(lib.overflow)", before=load * (order == "before"))
    assert_in_order(crashing_thread(crash.dump), "descend", "overflow")


@needs_kernel
def test_an_openmp_workers_overflow_is_reported(die, tmp_path):
    source = tmp_path / "parallel.cpp"
    source.write_text(
        '#include <omp.h>\nextern "C" void parallel(void (*work)()) {\n'
        "#pragma omp parallel num_threads(2)\nif (omp_get_thread_num() == 1) work();\n}"
    )
    library = build_library(source, tmp_path / "libparallel.so", "-fopenmp")
    crash = die(f"ctypes.CDLL({str(library)!r}).parallel(lib.overflow)")
    assert_in_order(crashing_thread(crash.dump), "descend", "overflow")
    assert crash.raw["crash_info"]["crashing_thread"] != crash.raw["pid"]


def test_a_thread_older_than_the_import_can_ask_for_an_alternate_stack(die):
    before = """
        imported = threading.Event()
        early = threading.Thread(target=lambda: (imported.wait(), segvcatch.enable(), lib.overflow()))
        early.start()
    """
    assert_in_order(crashing_thread(die("imported.set(); early.join()", before=before).dump), "descend", "overflow")


@needs_kernel
def test_a_hundred_thousand_threads_leak_nothing(die):
    crash = die("""
        def usage():
            with open("/proc/self/maps") as maps, open("/proc/self/statm") as pages:
                return len(maps.readlines()), *map(int, pages.read().split()[:2])
        for count in (1000, 100_000):
            for _ in range(count):
                lib.run_in_thread(lib.nothing)
            print(*usage())
    """)
    (mappings, size, resident), after = (map(int, line.split()) for line in crash.stdout.splitlines())
    # malloc's smallest block, leaked by each thread, would be 780 pages.
    assert max(now - then for now, then in zip(after, (mappings, size, resident))) < 200, crash.stdout


@pytest.mark.parametrize("source", ["lib.fault()", "lib.run_in_thread(lib.fault)", "lib.run_in_thread(lib.overflow)"])
def test_a_thread_that_blocks_every_signal_crashes(die, source):
    crash = die("lib.block_every_signal()", source)
    assert crash.status == -11
    assert functions(crashing_thread(crash.dump))[0] in ("write_at", "descend")


def test_threads_that_crash_together_leave_one_dump(die):
    crash = die("lib.start_threads(lib.fault_with_the_others, 6); time.sleep(30)")
    assert crash.status == -11
    assert_in_order(crashing_thread(crash.dump), "write_at", "fault_with_the_others")
    assert count_in(crash.dump, "fault_with_the_others") == 5


@pytest.mark.parametrize("leave", ["_exit", "exit"])
def test_a_clean_exit_of_another_thread_cannot_hide_the_crash(die, leave):
    crash = die(f"lib.exit_once_crashing(ctypes.CDLL(None).{leave})")
    assert crash.status == -11
    assert_in_order(crashing_thread(crash.dump), "write_at")


@needs_kernel
def test_a_crash_after_the_main_thread_has_ended(die):
    crash = die("lib.fault_after_main_thread()")
    assert crash.status == -11
    assert_in_order(crashing_thread(crash.dump), "write_at", "fault")
    assert len(crash.raw["threads"]) == 1


@needs_kernel
@pytest.mark.parametrize("sandbox", ["", "ptrace"])
def test_threads_that_start_and_end_during_the_capture(die, sandbox):
    crash = die(deny(*sandbox.split()), "lib.start_threads(lib.churn, 4); lib.wait_for_threads(4); lib.fault()")
    assert_whole_crash(crash)
    assert count_in(crash.dump, "churn") >= (1 if sandbox else 2)  # one inside clone() has no usable table


@needs_kernel
@pytest.mark.parametrize(
    ("sandbox", "work", "how"),
    [
        ("", "idle_deaf", "ptrace"),
        ("", "spin", "ptrace"),
        ("ptrace", "spin", "signal"),
        ("ptrace", "idle_deaf", "proc"),
    ],
)
def test_each_way_to_stop_a_thread_gives_its_frames(die, sandbox, work, how):
    crash = die(deny(*sandbox.split()), f"lib.start_threads(lib.{work}, 3); lib.wait_for_threads(3); lib.fault()")
    assert_whole_crash(crash)
    assert [thread["stopped_by"] for thread in others(crash.raw)] == [how] * 3
    assert count_in(crash.dump, work) == 3


@needs_kernel
def test_a_thread_that_cannot_be_stopped_costs_only_itself(die):
    crash = die(
        "lib.start_threads(lib.stick_in_kernel, 1); lib.start_threads(lib.idle, 2)",
        "lib.wait_for_threads(3); lib.fault()",
    )
    assert_whole_crash(crash)
    assert count_in(crash.dump, "idle") == 2
    assert "could not be stopped" in soft_errors(crash.raw)
    assert processes_in(crash.script.parent) == []


def test_code_without_an_unwind_table_is_passed_by_a_marked_guess(die):
    thread = crashing_thread(die("lib.fault_below_tableless_code()").dump)
    frames = [(frame["function"], frame["trust"]) for frame in thread["frames"][:4]]
    assert frames[:3] == [("write_at", "context"), ("fault", "cfi"), ("tableless", "cfi")]
    assert frames[3] in [("fault_below_tableless_code", "scan"), ("fault_below_tableless_code", "frame_pointer")]
    assert thread["unwound"]


def test_a_fault_in_a_signal_handler_shows_what_it_interrupted(die):
    crash = die("lib.install(signal.SIGUSR1, lib.handler_that_faults, 0); signal.raise_signal(signal.SIGUSR1)")
    assert_whole_crash(crash)
    assert_in_order(crashing_thread(crash.dump), "handler_that_faults", "raise", "work")


@pytest.mark.parametrize(("setting", "size"), [("0", None), ("512", 512)])
def test_the_saved_stack_is_as_long_as_asked(die, setting, size):
    memory = crashing_thread(die("lib.fault()", env={"SEGVCATCH_STACK_BYTES": setting}).raw).get("stack_memory")
    assert (memory and len(decoded(memory))) == size
