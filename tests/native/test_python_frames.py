"""Python frames: their lines, their place among the native ones, and what they say when they are damaged."""

import json
import sys

import pytest

from support.crashing import assert_in_order, crashing_thread, functions
from support.native import IS_FREE_THREADED, python_frames, soft_errors

# Prints what Python itself says the stack is, then crashes on the same line.
WITNESS = """
    def witness():
        import json
        frame, stack = sys._getframe(1), []
        while frame:
            stack.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
            frame = frame.f_back
        print(json.dumps(stack), flush=True)
        return lib.fault
"""
PROGRAMS = {
    "plain": "witness()()",
    "long_function": "x = 0\n" * 400 + "# gap\n" * 300 + "y = [\n" + "x,\n" * 200 + "]\nwitness()()",
    "backwards_in_a_loop": "n = 0\nwhile n < 500 or witness()():\n    n += 1",
    "generator": "def rows():\n    yield 1\n    yield witness()()\nsum(row for row in rows())",
    "coroutine": """
        import asyncio
        async def fetch():
            await asyncio.sleep(0)
            witness()()
        async def serve():
            await fetch()
        asyncio.run(serve())
    """,
    "specialized_constructor": """
        class Layer:
            def __init__(self, n):
                if n == 999:
                    witness()()
        for n in range(1000):
            Layer(n)
    """,
    "finally_and_property": """
        class Lazy:
            @property
            def value(self):
                try:
                    raise KeyError
                finally:
                    witness()()
        Lazy().value
    """,
    "import": """
        with open("plugin.py", "w") as file:
            file.write("import sys\\n\\nsys.witness()()")
        sys.witness = witness
        import plugin
    """,
    "hot_code_in_a_thread": """
        def step(n):
            return n + 1 if n < 999 else witness()()
        [step(n) for n in range(500)]
        thread = threading.Thread(target=lambda: [step(n) for n in range(1000)])
        thread.start()
        thread.join()
    """,
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_frames_and_lines_are_those_that_python_reports(die, program):
    crash = die(WITNESS, PROGRAMS[program])
    captured = [
        [frame["function"], frame["file"], frame["line"]] for frame in python_frames(crashing_thread(crash.raw))
    ]
    assert captured == json.loads(crash.stdout)


def test_python_and_native_frames_alternate_in_their_true_order(die):
    crash = die("""
        def inner():
            lib.fault()
        def middle():
            lib.tableless(ctypes.CFUNCTYPE(None)(inner))
        def outer():
            middle()
        lib.call(ctypes.CFUNCTYPE(None)(outer))
    """)
    ours = [
        "write_at",
        "fault",
        "inner",
        "tableless",
        "middle",
        "outer",
        "call",
        "work",
        "<module>",
        "__libc_start_main",
    ]
    assert [
        name.split("_impl")[0] for name in functions(crashing_thread(crash.dump)) if name.split("_impl")[0] in ours
    ] == ours


def test_a_deep_stack_keeps_both_ends_and_counts_the_rest(die):
    crash = die("""
        sys.setrecursionlimit(5000)
        def nest(depth):
            return nest(depth - 1) if depth else lib.fault()
        nest(2000)
    """)
    frames = python_frames(crashing_thread(crash.raw))
    assert len(frames) == 512
    assert [(index, frame["omitted_after"]) for index, frame in enumerate(frames) if "omitted_after" in frame] == [
        (255, 2003 - 512)
    ]
    assert_in_order(crashing_thread(crash.dump), "fault", "nest", "work", "<module>", "__libc_start_main")


def test_any_name_survives(die):
    file = 'q"uo\\te \n\x1b\x7f😀\udcff.py'
    crash = die(f"""
        scope = {{"lib": lib}}
        exec(compile("def größe_模型():\\n lib.fault()", {file!a}, "exec"), scope)
        scope["größe_模型"]()
    """)
    frame = python_frames(crashing_thread(crash.raw))[0]
    assert (frame["function"], frame["file"], frame["line"]) == ("größe_模型", file, 2)
    assert "\x1b" not in crash.stderr


@pytest.mark.parametrize("touch", ["pass", "vars(thread)"], ids=["inline_attributes", "real_dict"])
def test_threads_have_their_python_names(die, touch):
    crash = die(f"""
        thread = threading.Thread(target=lib.idle, name="prefetch-é")
        {touch}
        thread.start()
        lib.wait_for_threads(1)
        lib.fault()
    """)
    assert [thread["thread_name"] for thread in crash.raw["threads"] if python_frames(thread)] == [
        "MainThread",
        "prefetch-é",
    ]


@pytest.mark.parametrize(
    ("source", "holders"),
    [
        ("lib.fault()", []),
        ("held.fault()", ["MainThread"]),
        (
            """
            def hog():
                lib.start_threads(lib.fault_with_the_others, 5)
                held.spin()
            threading.Thread(target=hog, name="hog").start()
            time.sleep(30)
            """,
            ["hog"],
        ),
    ],
    ids=["nobody", "the_crashing_thread", "another_thread"],
)
def test_the_holder_of_the_gil_is_marked(die, source, holders):
    raw = die("held = ctypes.PyDLL(lib._name)", source).raw
    found = [thread["thread_name"] for thread in raw["threads"] if thread.get("holds_gil")]
    assert found == ([] if IS_FREE_THREADED else holders)


def test_a_crash_after_the_interpreter_has_gone_has_native_frames(die):
    crash = die("lib.fault_at_exit()")
    assert crash.raw["python"]["state"] == "finalized"
    assert_in_order(crashing_thread(crash.dump), "write_at", "fault", "exit")
    assert not python_frames(crashing_thread(crash.raw))


def test_a_crash_while_the_interpreter_shuts_down_has_python_frames(die):
    crash = die("""
        class Resource:
            def __del__(self, fault=lib.fault):
                fault()
        sys.modules["__main__"].kept = Resource()
    """)
    assert crash.raw["python"]["state"] == "finalizing"
    assert_in_order(crashing_thread(crash.dump), "fault", "__del__")


# Finds the interpreter's own record of a frame, and in it the words that point to the caller and to the code.
FRAME_WORDS = """
    def words(address):
        return (ctypes.c_uint64 * 12).from_address(address)
    def record(frame):
        header = object.__basicsize__ // 8
        return id(frame) if sys.version_info < (3, 11) else words(id(frame))[header + 1]
    def overwrite(frame, old, new):
        found = words(record(frame))
        found[[word & ~3 for word in found].index(old)] = new
    def inner(damage):
        here = sys._getframe()
        damage(here, here.f_back, here.f_back.f_back)
        lib.fault()
    def middle(damage):
        inner(damage)
"""


@pytest.mark.parametrize(
    ("damage", "kept", "complaint"),
    [
        ("overwrite(up, record(top), record(here))", ["inner", "middle"], "form a loop"),
        ("overwrite(up, record(top), 0xDEAD0000)", ["inner", "middle"], "corrupt"),
        ("overwrite(up, id(up.f_code), id(lib))", ["inner", "work", "<module>"], "corrupt"),
    ],
    ids=["loop", "wild_caller", "wrong_code"],
)
def test_damaged_frames_cost_only_themselves(die, damage, kept, complaint):
    crash = die(FRAME_WORDS, f"middle(lambda here, up, top: {damage})")
    assert crash.status == -11
    assert functions(crashing_thread(crash.raw), "python") == kept
    assert complaint in soft_errors(crash.raw)


def test_a_subinterpreters_frames_lie_inside_the_main_ones(die):
    run = {
        (3, 9): "import _xxsubinterpreters as subs; subs.run_string(subs.create(), code)",
        (3, 13): "import _interpreters as subs; print(subs.run_string(subs.create(), code))",
    }[(3, 13) if sys.version_info >= (3, 13) else (3, 9)]
    crash = die(
        'code = "import os, segvcatch\\nsegvcatch.set_context(inside=1)\\ndef guest():\\n os.abort()\\nguest()"', run
    )
    assert functions(crashing_thread(crash.raw), "python") == ["guest", "<module>", "work", "<module>"]
    assert crash.raw["context"] == {"inside": 1}, crash.stderr


@pytest.mark.skipif(not IS_FREE_THREADED, reason="needs a free-threaded build")
def test_the_import_leaves_the_gil_off(crash):
    result = crash("import sys; print(sys._is_gil_enabled())")
    assert (result.stdout, result.stderr) == ("False\n", "")


def test_locals_give_their_types_and_on_request_their_values(die):
    source = """
        import fractions
        def step(size, *shape, rate=1e-3):
            ratio, big, word, data, api_key = fractions.Fraction(1, 3), -(2**40), "it's", b"\\0a", "hunter2"
            lib.fault()
            return lambda: size
        step(7)
    """

    def locals_with(mode):
        frame = python_frames(crashing_thread(die(source, env={"SEGVCATCH_LOCALS": mode}).raw))[0]
        return {local.pop("name"): local for local in frame.get("locals", []) if local.pop("address")}

    assert locals_with("none") == {}
    types = locals_with("types")
    assert types["size"] == {"type": "int", "argument": True}
    assert types["shape"] == {"type": "tuple", "argument": True, "length": 0}
    assert types["ratio"] == {"type": "fractions.Fraction"}
    values = {name: local["value"] for name, local in locals_with("values").items() if "value" in local}
    assert values == {
        "size": "7",
        "rate": "0.001",
        "big": str(-(2**40)),
        "word": r"'it\'s'",
        "data": r"b'\x00a'",
        "api_key": "***",
    }


def test_containers_give_their_lengths(die):
    crash = die("""
        import collections
        raw, grown, rows, pair, table, seen = b"abc", bytearray(7), [0] * 1000, (1, 2), {1: 2}, {1, 2, 3, 4}
        counts, word, password = collections.Counter("aab"), "text", b"hunter2"
        lib.fault()
    """)
    found = python_frames(crashing_thread(crash.raw))[0]["locals"]
    lengths = {local["name"]: local["length"] for local in found if "length" in local}
    assert lengths == {"raw": 3, "grown": 7, "rows": 1000, "pair": 2, "table": 1, "seen": 4, "counts": 2}


def test_paths_are_values(die):
    source = """
        from pathlib import Path, PurePosixPath
        class Shard(type(Path())): pass
        joined, restarted, empty = Path("/data") / "shards" / "é.bin", Path("a", "/b", "c"), Path()
        printed, parent, own, pure = Path("a/./b"), Path("/a/b/c").parent, Shard("x", "y"), PurePosixPath("/")
        str(printed)
        lib.fault()
    """

    def values_with(mode):
        found = python_frames(crashing_thread(die(source, env={"SEGVCATCH_LOCALS": mode}).raw))[0]["locals"]
        return [local["value"] for local in found if "value" in local]

    assert values_with("types") == []
    assert values_with("values") == ["'/data/shards/é.bin'", "'/b/c'", "'.'", "'a/b'", "'/a/b'", "'x/y'", "'/'"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="an older Python makes no frame without globals")
def test_the_frame_of_a_freed_function_is_left_out(die):
    crash = die("""
        def freed(call): call()
        class Built:
            def __init__(self, call): freed(call)
        for _ in range(100): Built(int)  # from 3.13, a frame of the interpreter's own then lies beneath __init__
        words = (ctypes.c_size_t * 8).from_address(id(freed))
        words[list(words).index(id(globals()))] = 0
        Built(lib.fault)
    """)
    assert [frame["function"] for frame in python_frames(crash.raw["threads"][0])] == ["__init__", "work", "<module>"]
    assert any("frame is corrupt" in error["message"] for error in crash.raw["soft_errors"])
