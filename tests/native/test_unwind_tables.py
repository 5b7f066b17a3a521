"""A frame is marked `cfi` only if a table led to it, at the crash and when its saved stack is unwound again."""

import json

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import TARGET_PYTHON, crashing_thread, read_dump, run
from support.libraries import NO_LOADED_TABLE
from support.native import IS_X86, needs_kernel

# Only the dump's own architecture can do this, so it is a script for the Python that crashed.
UNWIND_AGAIN = """
import json, sys
from segvcatch.store.reading import load
from segvcatch.symbols import Options, symbolize
sys.executable, path = sys.argv[1:]
dump = load(path)
dump.crashed.frames, dump.crashed.unwound = dump.crashed.frames[:1], False
symbolize(dump, Options(unwind=True))
assert not any(error.stage == "unwind_again" for error in dump.soft_errors), dump.soft_errors
frames = [(frame.function, frame.trust) for frame in dump.crashed.frames if frame.is_native]
print(json.dumps([frames, dump.crashed.unwound]))
"""
UNUSABLE = {
    "rejected_opcode": "1c",  # DW_CFA_lo_user
    "unknown_opcode": "14 0e 8001",  # DW_CFA_val_offset; its operands, run as an instruction, skip the caller
    "unknown_register": "05 ff7f 01",  # DW_CFA_offset_extended
    "unreadable_memory": "0f 02 38 06",  # DW_CFA_def_cfa_expression: DW_OP_lit8, DW_OP_deref
    "endless_expression": "0f 03 2f fdff",  # DW_OP_skip to itself
}
USABLE = {
    # DW_CFA_GNU_args_size 0x2d14, then the CFA as sp + 0x2d + 0x14 - 1
    "opcodes_as_operands": {"before": f"2e 945a 0f 06 {'77' if IS_X86 else '8f'} 2d 23 14 31 1c"},
    "unknown_opcode_further_on": {"after": UNUSABLE["unknown_opcode"]},
    "zero_frame_pointer": {"caller": "caller_without_frame_pointer"},
}
SIGNING = {
    "standard": ["-mbranch-protection=standard"],
    "leaf": ["-mbranch-protection=pac-ret+leaf"],
    "b_key": ["-mbranch-protection=pac-ret+b-key"],
    "b_key_leaf_armv8.3": ["-mbranch-protection=pac-ret+leaf+b-key", "-march=armv8.3-a", "-fomit-frame-pointer"],
}
SIGNED_CALLS = [("leaf", "context"), *[("middle", "cfi")] * 3, ("outer", "cfi")]
aarch64_only = pytest.mark.skipif(IS_X86, reason="only aarch64 signs return addresses")


def captured(crash):
    """The function and trust of each native frame as the capture found it, and whether they reach the start."""
    raw, named = (crashing_thread(document) for document in (crash.raw, crash.dump))
    names = {frame.get("offset"): frame["function"] for frame in named["frames"]}
    frames = [frame for frame in raw["frames"] if frame["language"] != "python"]
    return [(names.get(frame["offset"]), frame["trust"]) for frame in frames], raw.get("unwound", False)


def unwound_again(crash):
    """The same, from the first frame's registers and the saved stack alone."""
    result = run([TARGET_PYTHON, "-c", UNWIND_AGAIN, TARGET_PYTHON, crash.path])
    assert result.returncode == 0, result.stderr
    frames, unwound = json.loads(result.stdout)
    return [tuple(frame) for frame in frames], unwound


def assert_all_by_tables(frames, unwound, expected):
    assert frames[: len(expected)] == expected
    assert {trust for _, trust in frames[1:]} == {"cfi"} and unwound, frames


@pytest.fixture(scope="module")
def odd_tables(tmp_path_factory):
    return build_library(PROGRAMS / "odd_tables.cpp", tmp_path_factory.mktemp("odd") / "libodd.so")


def with_instructions(library, folder, before, after=""):
    """A copy of odd_tables.cpp's library, with these instructions in the table of `odd`, around its call and fault."""
    image = library.read_bytes()
    for room, instructions in (b"\x2e\x71" * 8, before), (b"\x2e\x72" * 8, after):
        assert image.count(room) == 1
        image = image.replace(room, bytes.fromhex(instructions).ljust(len(room), b"\0"))
    (copy := folder / library.name).write_bytes(image)
    return copy


@pytest.fixture
def crash_in_odd(crash, odd_tables, tmp_path):
    def run_it(before="", after="", caller="caller", below=True):
        library = with_instructions(odd_tables, tmp_path, before, after)
        return crash(f"import ctypes; lib = ctypes.CDLL({str(library)!r}); lib.{caller}({'lib.fault' if below else 0})")

    return run_it


@pytest.mark.parametrize(("kind", "below"), [*((kind, True) for kind in UNUSABLE), ("rejected_opcode", False)])
def test_the_caller_of_a_function_whose_table_cannot_be_followed_is_a_marked_guess(crash_in_odd, kind, below):
    crash = crash_in_odd(UNUSABLE[kind], below=below)
    inner = [("fault", "context"), ("odd", "cfi")] if below else [("odd", "context")]
    frames, _ = captured(crash)
    assert frames[: len(inner)] == inner
    assert frames[len(inner)][1] in ("scan", "frame_pointer")
    assert "caller" in dict(frames)
    assert unwound_again(crash) == (inner, False)


@pytest.mark.parametrize("kind", USABLE)
def test_a_table_that_only_looks_odd_is_followed(crash_in_odd, kind):
    crash = crash_in_odd(**USABLE[kind])
    expected = [("fault", "context"), ("odd", "cfi"), (USABLE[kind].get("caller", "caller"), "cfi")]
    for stack in captured(crash), unwound_again(crash):
        assert_all_by_tables(*stack, expected)


@needs_kernel
def test_steps_that_fail_leak_nothing_over_many_captures(crash, odd_tables, tmp_path):
    library = with_instructions(odd_tables, tmp_path, UNUSABLE["rejected_opcode"])
    result = crash(f"""
        import ctypes, os
        lib, depth = ctypes.CDLL({str(library)!r}), 0
        @ctypes.CFUNCTYPE(None)
        def descend():
            global depth
            if (depth := depth + 1) < 100:
                lib.caller(descend)
            for count in 5, 50:
                for _ in range(count):
                    os.remove(segvcatch.snapshot())
                with open("/proc/self/statm") as pages:
                    print(pages.read().split()[0], flush=True)
            os._exit(0)
        descend()
    """)
    assert result.status == 0, result.stderr
    before, after = map(int, result.stdout.split())
    assert after - before < 50  # what libunwind parses of an entry, leaked by each of these steps, would be 97 pages


@needs_kernel
def test_a_library_that_takes_an_unloaded_ones_place_is_unwound_by_its_own_table(crash, tmp_path):
    source = tmp_path / "hold.cpp"
    source.write_text('extern "C" void hold(void (*call)()) { volatile char pad[SIZE] = {}; call(); pad[0] = 1; }')
    libraries = [str(build_library(source, tmp_path / f"lib{size}.so", f"-DSIZE={size}")) for size in (1024, 2048)]
    result = crash(f"""
        import _ctypes, ctypes
        take = ctypes.CFUNCTYPE(None)(lambda: print(segvcatch.snapshot()))
        take()
        for path in {libraries}:
            lib = ctypes.CDLL(path)
            lib.hold(take)
            _ctypes.dlclose(lib._handle)
    """)
    stacks = [read_dump(path)["threads"][0] for path in result.stdout.splitlines()[1:]]
    first, second = ([frame for frame in stack["frames"] if frame["language"] != "python"] for stack in stacks)
    # Not the offsets, which change when the interpreter specializes a call in between.
    assert [frame["module"].replace("lib1024", "lib2048") for frame in first] == [frame["module"] for frame in second]
    assert {frame["trust"] for frame in second[1:]} == {"cfi"} and "lib2048.so" in {frame["module"] for frame in second}


@needs_kernel
def test_a_thread_that_has_just_cloned_keeps_its_callers(crash, tmp_path):
    source = tmp_path / "spawn.cpp"
    source.write_text("""
        #include <sched.h>
        #include <signal.h>
        #include <unistd.h>
        alignas(16) static char stack[1 << 16];
        static int signal_parent(void*) { return kill(getppid(), SIGBUS); }
        extern "C" int spawn() { return clone(signal_parent, stack + sizeof stack, CLONE_VFORK | SIGCHLD, 0) > 0; }
    """)
    library = build_library(source, tmp_path / "libspawn.so")
    frames, unwound = captured(crash(f"import ctypes; ctypes.CDLL({str(library)!r}).spawn()"))
    assert "clone" in frames[0][0]
    assert_all_by_tables(frames, unwound, [frames[0], ("spawn", "cfi")])


@pytest.fixture
def crash_in_signed(crash, tmp_path):
    def run_it(*flags, call="outer(2)"):
        library = build_library(PROGRAMS / "signed_returns.cpp", tmp_path / "libsigned.so", *flags)
        result = crash(f"import ctypes; lib = ctypes.CDLL({str(library)!r}); lib.can_sign() and lib.{call}")
        if result.status == 0:
            pytest.skip("this processor has no pointer authentication")
        return result

    return run_it


@aarch64_only
@pytest.mark.parametrize("kind", SIGNING)
def test_code_that_signs_return_addresses_is_unwound_by_its_tables(crash_in_signed, kind):
    crash = crash_in_signed(*SIGNING[kind])
    for stack in captured(crash), unwound_again(crash):
        assert_all_by_tables(*stack, SIGNED_CALLS)


@aarch64_only
def test_a_crash_in_signed_code_that_has_made_a_call_is_not_followed_by_the_stale_link_register(crash_in_signed):
    crash = crash_in_signed(*SIGNING["standard"], call="fault_after_a_call()")
    for stack in captured(crash), unwound_again(crash):
        assert_all_by_tables(*stack, [("fault_after_a_call", "context")])
        assert stack[0][1][0] != "fault_after_a_call"


@aarch64_only
@pytest.mark.parametrize("kind", ["standard", "b_key_leaf_armv8.3"])
def test_signed_code_whose_only_table_is_debug_information_is_unwound_again(crash_in_signed, kind):
    crash = crash_in_signed(*SIGNING[kind], *NO_LOADED_TABLE)
    assert captured(crash)[0][1][1] != "cfi"
    assert_all_by_tables(*unwound_again(crash), SIGNED_CALLS)


@aarch64_only
def test_every_frame_of_a_deep_signed_stack_is_counted(crash_in_signed):
    crash = crash_in_signed(*SIGNING["standard"], call="outer(20_000)")
    assert_all_by_tables(*captured(crash), SIGNED_CALLS[:4])
    frames = crashing_thread(crash.dump)["frames"]
    assert sum(1 + frame.get("omitted_after", 0) for frame in frames if frame["function"] == "middle") == 20_001
