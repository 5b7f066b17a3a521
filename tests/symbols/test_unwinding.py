"""A stack that the capture could not follow is unwound again from the saved memory."""

import copy
import json
import platform

import pytest

from segvcatch.store.reading import load
from segvcatch.store.writing import save, to_json
from segvcatch.symbols import Options, symbolize
from support.crashing import crash_script, segvcatch
from support.libraries import CALLS, NO_LOADED_TABLE, Named, build, named, needs, split_off

SANDWICH = """
    import ctypes
    lib = ctypes.CDLL({path!r})
    def inner():
        return lib.draw(1)
    def outer():
        lib.call_back(ctypes.CFUNCTYPE(ctypes.c_int)(inner))
    outer()
"""


def places(thread):
    return [(frame.offset, frame.stack_pointer) if frame.is_native else frame.function for frame in thread.frames]


def crash_in_sandwich(library, tmp_path):
    return crash_script(tmp_path / "job", SANDWICH.format(path=str(library))).path


def cut_short(dump):
    thread = dump.crashed
    thread.frames = [thread.frames[0], *(frame for frame in thread.frames if not frame.is_native)]
    thread.unwound = False


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=[pytest.mark.wide, needs("clang++")])])
def test_a_library_whose_only_table_is_in_its_debug_file_is_unwound(tmp_path, compiler):
    library = build(tmp_path / "lib", *NO_LOADED_TABLE, compiler=compiler)
    debug = split_off(library, tmp_path / "symbols" / "shapes.debug")
    path = crash_in_sandwich(library, tmp_path)
    assert any(frame.is_guess for frame in named(path).dump.crashed.frames)

    result = named(path, debug.parent)
    thread = result.dump.crashed
    assert thread.unwound and {frame.trust for frame in thread.frames[1:] if frame.is_native} == {"cfi"}
    assert result.calls[: len(CALLS)] == CALLS
    wanted = ["draw", "inner", "call_back", "outer", "<module>"]
    assert [frame.function for frame in thread.frames if frame.function in wanted] == wanted
    save(result.dump, path)
    assert to_json(named(path, debug.parent, unwind=True).dump) == to_json(result.dump)


def test_a_stack_that_stopped_early_gets_the_frames_that_the_capture_would_have_found(library, tmp_path):
    dump = load(crash_in_sandwich(library, tmp_path))
    expected = places(dump.crashed)
    cut_short(dump)
    symbolize(dump)
    assert places(dump.crashed) == expected
    assert dump.crashed.unwound


def test_of_very_many_stacks_that_stopped_early_only_the_first_are_unwound_unasked(library, tmp_path):
    dump = load(crash_in_sandwich(library, tmp_path))
    cut_short(dump)
    dump.threads += [copy.deepcopy(dump.crashed) for _ in range(69)]
    symbolize(dump)
    assert [thread.unwound for thread in dump.threads] == [True] * 64 + [False] * 6
    assert any("--unwind also tries the other 6" in error.message for error in dump.soft_errors)


def test_a_stack_that_looks_whole_is_unwound_only_when_forced(dump):
    document = json.loads(dump.read_text())
    frames = document["threads"][0]["frames"]
    count = len(frames)
    del frames[1:3]
    dump.write_text(json.dumps(document))
    for flags, expected in ([], count - 2), (["--unwind"], count):
        completed = json.loads(segvcatch("symbolize", "--json", *flags, dump).stdout)
        assert len(completed["threads"][0]["frames"]) == expected


@pytest.mark.parametrize("loss", ["the library", "most of the stack", "the stack's contents"])
def test_the_captures_stack_is_kept_when_it_is_the_better_one(library, dump, loss):
    captured = load(dump)
    expected, memory = places(captured.crashed), captured.crashed.stack_memory
    if loss == "the library":
        library.unlink()
    else:
        memory.data = memory.data[:600] if loss == "most of the stack" else b"\x41" * len(memory.data)
    symbolize(captured, Options(unwind=True))
    assert places(captured.crashed) == expected
    assert not any(frame.is_guess for frame in captured.crashed.frames)


def test_a_deep_stack_keeps_its_count_of_omitted_frames(crash):
    script = """
        import ctypes, sys
        sys.setrecursionlimit(10000)
        def nest(depth):
            return list(map(nest, [depth - 1])) if depth else ctypes.string_at(0)
        nest(300)
    """
    dump = load(crash(script, env={"SEGVCATCH_STACK_BYTES": 4 << 20}).path)
    expected = [(frame.offset, frame.omitted_after) for frame in dump.crashed.frames if frame.is_native]
    assert any(omitted for _, omitted in expected)
    cut_short(dump)
    symbolize(dump)
    assert [(frame.offset, frame.omitted_after) for frame in dump.crashed.frames if frame.is_native] == expected


@pytest.mark.parametrize("cause", ["architecture", "SEGVCATCH_UPLOAD_MEMORY"])
def test_a_dump_that_cannot_be_unwound_here_says_why_and_is_still_named(dump, cause):
    captured = load(dump)
    if cause == "architecture":
        captured.system_info.cpu_arch = "arm64" if platform.machine() == "x86_64" else "amd64"
    else:
        captured.crashed.stack_memory, captured.withheld = None, ["memory"]
    for _ in range(2):
        symbolize(captured, Options(unwind=True))
    assert [cause in error.message for error in captured.soft_errors if error.stage == "unwind_again"] == [True]
    assert Named(captured).calls == CALLS
