"""With SEGVCATCH_LOCALS=values, native frames have their arguments, and none is a guess."""

import copy
import re
import sys
import time

import pytest

from segvcatch.pipeline import complete
from segvcatch.privacy.sending import for_sending
from segvcatch.store.reading import load
from support.arguments import arguments, build, crash_with_values, native_calls, values
from support.building import TARGET_COMPILER
from support.crashing import crashing_thread, run, segvcatch
from support.diagnosing import completed
from support.libraries import needs, split_off, tool
from support.native import IS_X86, needs_kernel, x86_only

CLANG = [pytest.mark.wide, needs("clang++")]
COMPILERS = [TARGET_COMPILER, pytest.param("clang++", marks=CLANG)]
FLOATS = {
    "scale": "2.5",
    "ratio": "0.1",
    "flag": "true",
    "letter": "113 'q'",
    "small": "-300",
}


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    return build(tmp_path_factory.mktemp("optimized"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), "-O0")


@pytest.fixture(scope="module")
def kinds(optimized):
    return crash_with_values(optimized, optimized.parent / "job", "lib.kinds(11)")


def without_addresses(found):
    return {name: value and re.sub(r"0x[0-9a-f]{4,}", "ADDRESS", value) for name, value in found.items()}


@pytest.mark.parametrize("flags", ["-O0 -gdwarf-5", "-O2 -gdwarf-4", "-O2 -gdwarf-5"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_arguments_of_every_scalar_kind_have_their_values(tmp_path, compiler, flags):
    library = build(tmp_path, *flags.split(), compiler=compiler)
    dump = completed(crash_with_values(library, tmp_path, "lib.kinds(11)").path)
    expected = {
        "fault_with_floats": FLOATS,
        "merged": {"doubled": "42", "constant": "99"},
        "paint::Brush::stroke": {
            "this": "ADDRESS",
            "count": "@ADDRESS: 21",
            "color": "green",
            "level": "low",
            "unnamed_level": "-1",
            "callback": "0x0",
        },
        "many": dict(zip("abcdefgh", ["11", *"2345678"]), on_stack=str(2**64 - 1), tiny="-9"),
    }
    # Of optimized code, only GCC's for x86_64 has a location for each of them during the calls.
    may_lose_some = "-O2" in flags and (compiler == "clang++" or not IS_X86)
    for function, wanted in expected.items():
        found = without_addresses(values(dump, function))
        assert list(found) == list(wanted)
        lost = [name for name, value in found.items() if value is None and may_lose_some]
        assert found == wanted | dict.fromkeys(lost) and len(lost) <= max(len(wanted) // 2, 2)
    assert "arguments" not in {error.stage for error in dump.soft_errors}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_number_in_two_registers_is_joined_unless_gcc_has_lost_track_of_it(tmp_path, compiler, level):
    crash = crash_with_values(build(tmp_path, level, compiler=compiler), tmp_path, "lib.passes_wide(5)")
    may_be_lost = compiler != "clang++" and level == "-O2"
    wide = values(completed(crash.path), "takes_two_registers")["wide"]
    assert wide == str((1 << 70) + 5) or (may_be_lost and wide is None)


def test_types_are_spelled_as_in_the_source(kinds):
    found = arguments(completed(kinds.path), "paint::Brush::stroke").values()
    assert all(local.argument for local in found)
    assert [local.type for local in found] == [
        *("paint::Brush *", "const int &", "paint::Color", "paint::Level", "paint::Level"),
        "int (*)(int, const char *)",
    ]


def test_a_string_is_shown_from_the_stack_the_heap_or_the_library(optimized, tmp_path):
    crash = crash_with_values(optimized, tmp_path, r"lib.with_text(b'caf\xc3\xa9 \xff\x1b[2J')")
    text = r'ADDRESS "café \xff\x1b[2J"'
    assert without_addresses(values(completed(crash.path), "texts")) == {
        "literal": r'ADDRESS "say \"hi\"\n"',
        "local": text,
        "heap": text,
        "null": "0x0",
        "password": "***",
    }


def test_a_long_string_says_that_it_is_cut(optimized, tmp_path):
    found = values(completed(crash_with_values(optimized, tmp_path, "lib.with_text(b'x' * 200)").path), "texts")
    assert found["local"].endswith(f' "{"x" * 120}"...') and found["heap"].endswith(f' "{"x" * 64}"...')


@needs_kernel
def test_secrets_in_a_string_are_masked_and_stay_so(optimized, tmp_path):
    code = "lib.with_text(b'db://me:pw@host hunter2 a-much-longer-one')"
    env = {"SEGVCATCH_REPORT": 1, "DB_PASSWORD": "hunter2", "API_TOKEN": "a-much-longer-one"}
    path = crash_with_values(optimized, tmp_path, code, env).path
    for dump in (load(path), completed(path)):
        assert values(dump, "texts")["local"].endswith(' "db://***@host *** ***"')


@pytest.mark.parametrize("library", ["plain", "optimized"])
def test_a_number_that_the_capture_scrubbed_is_left_out(request, tmp_path, library):
    library = request.getfixturevalue(library)
    code = "lib.texts(ctypes.c_long(int.from_bytes(b'swordfis', 'little')), None, None, None, 0)"
    crash = crash_with_values(library, tmp_path, code, {"API_TOKEN": "swordfish"})
    found = values(completed(crash.path), "texts")
    assert (found["literal"], found["null"]) == (None, "0x0")


def test_an_argument_that_is_gone_is_found_in_the_record_of_its_call(optimized, tmp_path):
    dump = completed(crash_with_values(optimized, tmp_path, "lib.passes_constants()").path)
    assert values(dump, "forgets") == {"lost": "41", "lost_real": "1.5"}


@pytest.mark.parametrize(
    ("entry", "function"), [("passes_through_tail_call", "forgets"), ("passes_round_a_cycle", "ping")]
)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_record_of_a_call_is_not_believed_across_a_tail_call(tmp_path, compiler, entry, function):
    dump = completed(crash_with_values(build(tmp_path, compiler=compiler), tmp_path, f"lib.{entry}()").path)
    assert values(dump, function)["lost"] is None


def test_the_frame_that_called_abort_has_its_arguments(plain, tmp_path):
    assert values(completed(crash_with_values(plain, tmp_path, "lib.aborts()").path), "gives_up") == {"code": "17"}


def test_a_fault_that_another_handler_relayed_has_the_floats_of_the_fault(optimized, tmp_path):
    crash = crash_with_values(optimized, tmp_path, "import faulthandler; faulthandler.enable(); lib.kinds(11)")
    assert crash.raw["crash_info"]["relayed_as"] and values(completed(crash.path), "fault_with_floats") == FLOATS


@x86_only
@pytest.mark.parametrize("instruction", [r"\x48\x89\xe5", r"\x5d"], ids=["prologue", "epilogue"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_slots_that_are_not_yet_or_no_longer_the_frames_are_left_out(tmp_path, compiler, instruction):
    """The first call leaves other values in the slots. The second meets a `hlt` after `mov rbp, rsp` or `pop rbp`."""
    code = f"""
lib.calls_adds(1)
start = ctypes.cast(lib.adds, ctypes.c_void_p).value
ctypes.CDLL(None).mprotect(ctypes.c_void_p(start & ~4095), 8192, 7)
ctypes.memmove(start + ctypes.string_at(start, 40).index(b'{instruction}') + len(b'{instruction}'), b'\\xf4', 1)
lib.calls_adds(5)
"""
    dump = completed(crash_with_values(build(tmp_path, "-O0", compiler=compiler), tmp_path, code).path)
    # GCC counts from the caller's stack pointer, which an epilogue does not change.
    is_readable = instruction == r"\x5d" and compiler != "clang++"
    assert values(dump, "adds") == ({"left": "5", "right": "2"} if is_readable else {"left": None, "right": None})
    assert values(dump, "calls_adds") == {"left": "5"}


def test_outer_frames_have_only_the_registers_that_a_call_preserves(kinds):
    first, *outer = [
        set(frame.get("registers", ())) for frame in crashing_thread(kinds.raw)["frames"] if "trust" in frame
    ]
    preserved = (
        {"rbx", "rbp", "r12", "r13", "r14", "r15"} if "rip" in first else {"fp", *(f"x{n}" for n in range(19, 29))}
    )
    assert outer[:9] == [preserved] * 9 and not any(outer[9:])


def test_no_frame_after_a_guess_has_registers_or_arguments(tmp_path):
    library = build(tmp_path, "-O0")
    tool(
        "objcopy" if TARGET_COMPILER == "g++" else TARGET_COMPILER.replace("g++", "objcopy"),
        "-R",
        ".eh_frame",
        "-R",
        ".eh_frame_hdr",
        library,
    )
    dump = completed(crash_with_values(library, tmp_path, "lib.kinds(11)").path)
    first, second, *outer = [frame for frame in dump.crashed.frames if frame.is_native]
    assert second.is_guess and not any(frame.registers or frame.locals for frame in (second, *outer))
    assert [(local.name, local.value) for local in first.locals] == [(name, None) for name in FLOATS]


def test_without_values_nothing_is_recorded_or_imported(optimized, tmp_path):
    crash = crash_with_values(optimized, tmp_path, "lib.kinds(11)", {"SEGVCATCH_LOCALS": "types"})
    assert sum("registers" in frame for frame in crashing_thread(crash.raw)["frames"]) == 1
    assert not any(call.locals for call in native_calls(completed(crash.path)))
    imports = run([sys.executable, "-X", "importtime", "-m", "segvcatch", "symbolize", crash.path]).stderr
    assert "symbols.stages" in imports and "symbols.arguments" not in imports


def test_symbolizing_again_changes_nothing_even_without_the_files(kinds):
    once = completed(kinds.path)
    again, elsewhere = copy.deepcopy(once), copy.deepcopy(once)
    for module in elsewhere.modules:
        module.path = "/missing"
    complete(again)
    complete(elsewhere)
    assert again == once and values(elsewhere, "fault_with_floats") == FLOATS


def test_a_copy_without_memory_gets_no_values(kinds):
    for dump in (load(kinds.path), completed(kinds.path)):
        sent = for_sending(dump, keep_memory=False)
        complete(sent)
        assert not any(local.value for call in native_calls(sent) for local in call.locals)
    sent = for_sending(load(kinds.path), keep_memory=True)
    complete(sent)
    assert values(sent, "fault_with_floats") == FLOATS


def test_a_copy_without_memory_has_only_the_first_frames_general_registers(kinds):
    first, *outer = [frame for frame in for_sending(load(kinds.path), False).crashed.frames if frame.is_native]
    assert {"rip", "pc"} & set(first.registers) and not {"xmm0lo", "d0"} & set(first.registers)
    assert not any(frame.registers for frame in outer)


def test_a_missed_deadline_is_noted_and_a_later_run_reads_the_rest(kinds):
    dump = completed(kinds.path, deadline=time.monotonic())
    assert not any(call.locals for call in native_calls(dump))
    assert ["time ran out" in error.message for error in dump.soft_errors if error.stage == "arguments"] == [True]
    complete(dump)
    assert values(dump, "fault_with_floats") == FLOATS
    assert "arguments" not in {error.stage for error in dump.soft_errors}


@x86_only
@pytest.mark.wide
@needs("dwz")
def test_a_separate_debug_file_with_a_dwz_supplement_gives_the_same(tmp_path):
    library = build(tmp_path, "-gdwarf-4")
    path = crash_with_values(library, tmp_path / "job", "lib.kinds(11)").path
    whole = [call.locals for call in native_calls(completed(path))]
    debug = split_off(library, tmp_path / "debug" / "one.debug")
    twin = tmp_path / "two.debug"
    twin.write_bytes(debug.read_bytes())
    tool("dwz", "-m", tmp_path / "debug" / "common.debug", debug, twin)
    assert not native_calls(completed(path))[0].locals
    assert [call.locals for call in native_calls(completed(path, search=[str(debug.parent)]))] == whole


def test_the_other_forms_of_a_report_take_the_further_registers(kinds, tmp_path):
    for command in (
        "symbolize --all",
        "symbolize --html",
        "symbolize --unwind",
        f"export --minidump -o {tmp_path}/out",
    ):
        result = segvcatch(*command.split(), kinds.path)
        assert result.returncode == 0 and "failed with" not in result.stdout, result.stderr
