"""Each fatal signal leaves a dump that describes it, and still kills as it would have."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.crashing import assert_in_order, crashing_thread, run
from support.native import IS_EMULATED, SECCOMP_TRAP, decoded, deny, needs_kernel, system_calls, x86_only

TRUNCATED_MAP = """
    with open("shard.bin", "w+b") as file:
        file.truncate(1 << 20)
        cell = ctypes.c_int.from_buffer(mmap.mmap(file.fileno(), 0), 300_000)
        file.truncate(100)
        {}
        lib.read_at(ctypes.byref(cell))
"""


@pytest.mark.parametrize(
    ("source", "kind", "function"),
    [
        ("lib.fault()", "SIGSEGV / SEGV_MAPERR", "write_at"),
        (TRUNCATED_MAP.format("pass"), "SIGBUS / BUS_ADRERR", "read_at"),
        ("lib.illegal_instruction()", "SIGILL / ILL_ILLOP", "illegal_instruction"),
        pytest.param("lib.divide(1, 0)", "SIGFPE / FPE_INTDIV", "divide", marks=x86_only),
        ("lib.breakpoint()", "SIGTRAP", "breakpoint"),
        ("os.abort()", "SIGABRT / SI_TKILL", "abort"),
    ],
    ids=["segv", "bus", "ill", "fpe", "trap", "abrt"],
)
def test_a_fatal_signal_leaves_a_dump_and_kills(die, source, kind, function):
    crash = die(source)
    assert crash.status == -signal.Signals[kind.split()[0]]
    assert crash.raw["crash_info"]["type"].startswith(kind)
    assert_in_order(crashing_thread(crash.dump), function, "work", "<module>")
    assert crash.stderr.splitlines()[-1 - IS_EMULATED].endswith(str(crash.path))


@needs_kernel
def test_a_trapped_system_call_is_named(die):
    crash = die(deny("getpgid", action=SECCOMP_TRAP), "os.getpgid(0)")
    assert crash.status == -signal.SIGSYS
    assert crash.raw["crash_info"]["type"] == "SIGSYS / SYS_SECCOMP"
    assert crash.raw["crash_info"]["system_call"] == int(system_calls()["getpgid"])


@pytest.mark.parametrize(
    ("call", "access"),
    [
        pytest.param("read_at", "read", marks=needs_kernel),
        pytest.param("write_at", "write", marks=needs_kernel),
        ("call", "execute"),
    ],
)
def test_the_address_and_the_kind_of_access_are_recorded(die, call, access):
    info = die(f"lib.{call}(ctypes.c_void_p(0x1230))").raw["crash_info"]
    assert (info["address"], info["access"]) == ("0x1230", access)


def test_a_wild_jump_keeps_its_caller(die):
    crash = die("lib.call(ctypes.c_void_p(0x1230))")
    target, caller = crashing_thread(crash.dump)["frames"][:2]
    assert (target["offset"], target["module"], target["function"]) == ("0x1230", None, None)
    assert (caller["function"], caller["trust"]) == ("call", "return_address")
    assert len(decoded(crash.raw["crash_info"]["caller_code"])) == 32


def test_the_code_at_the_fault_is_the_librarys(die):
    raw = die("lib.fault()").raw
    library = next(module for module in raw["modules"] if module["filename"] == "libfaults.so")
    code = decoded(raw["crash_info"]["code"])
    assert len(code) == 64
    assert code in Path(library["path"]).read_bytes()


@pytest.mark.parametrize("then", ["pass", "os.unlink('shard.bin')"])
def test_the_file_behind_a_bus_error_is_measured(die, then):
    file = die(TRUNCATED_MAP.format(then)).raw["crash_info"]["file"]
    assert (Path(file["path"]).name, file["offset"], file["size"]) == ("shard.bin", 300_000, 100)
    assert file.get("deleted", False) == ("unlink" in then)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGSYS], ids=lambda number: number.name)
def test_a_sent_signal_names_its_sender_and_is_not_swallowed(die, number):
    crash = die(f"""
        sender = os.fork()
        if sender == 0:
            time.sleep(0.1)
            os.kill(os.getppid(), {int(number)})
            os._exit(0)
        print(sender, flush=True)
        time.sleep(30)
    """)
    info = crash.raw["crash_info"]
    assert crash.status == -number
    assert (info["type"], info["address"]) == (f"{number.name} / SI_USER", None)
    assert (info["sender"]["pid"], info["sender"]["uid"]) == (int(crash.stdout), os.getuid())


@pytest.mark.parametrize(
    ("source", "message"),
    [("lib.check_positive(0)", "Assertion `workers > 0' failed"), ("lib.free_twice()", "double free")],
)
def test_glibcs_last_words_are_kept(die, source, message):
    assert message in die(source).raw["crash_info"]["assertion"]


@pytest.mark.parametrize(
    ("thrower", "expected"),
    [
        ("standard", {"type": "std::out_of_range", "message": "index 9 of 4"}),
        ("derived", {"type": "ShapeError", "message": "expected 3 dimensions"}),
        ("own", {"type": "OwnError", "message": "a message in a field of its own", "message_is_guess": True}),
        ("literal", {"type": "char const*", "message": "out of patience"}),
        ("number", {"type": "int"}),
        ("again", {"type": "std::runtime_error", "message": "from a worker"}),
    ],
)
def test_an_uncaught_exception_gives_its_type_and_message(die, thrower, expected):
    exception = die(f"lib.run_in_thread(lib.throw_{thrower})").dump["crash_info"]["exception"]
    del exception["symbol"]
    assert exception == expected


def test_an_exception_that_was_dealt_with_is_not_blamed(die):
    info = die("lib.abort_after_catching()").raw["crash_info"]
    assert info["assertion"] is None
    assert "exception" not in info


@needs_kernel
@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
@pytest.mark.parametrize("inputs", [0, "1MB"])
def test_the_core_file_shows_the_fault_and_not_the_handler(die, inputs):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        pytest.skip("this system does not write core files to the working directory")

    def core_of(armed):
        crash = die(
            """
            resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
            lib.start_threads(lib.idle, 2)
            lib.wait_for_threads(2)
            lib.write_at(ctypes.c_void_p(0x1230))
            """,
            env={"SEGVCATCH": armed, "SEGVCATCH_INPUTS": inputs},
        )
        questions = [
            "p $_siginfo.si_code",
            "p $_siginfo._sifields._sigfault.si_addr",
            "info symbol $pc",
            "p $_inferior_thread_count",
        ]
        [core] = crash.script.parent.glob("core*")
        options = [word for question in questions for word in ("-ex", question)]
        output = run(["gdb", "-batch", "-nx", "--readnever", *options, os.path.realpath(sys.executable), core]).stdout
        return re.findall(r"^\$\d = .*|^\w+(?: \+ \d+)? in section", output, re.MULTILINE)

    expected = core_of(armed=0)
    assert expected[:3] == ["$1 = 1", "$2 = (void *) 0x1230", "write_at in section"]
    assert core_of(armed=1) == expected
