"""segvcatch is the default action: other handlers go first, and a crash that they pass on still leaves a dump."""

import signal
import sys

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import assert_in_order, crashing_thread, functions, run
from support.native import assert_whole_crash, deny, needs_kernel, soft_errors

SA_NODEFER, SA_RESETHAND = 0x40000000, -0x80000000
both_orders = pytest.mark.parametrize("first", ["them", "us"])


@pytest.fixture
def die_after(die):
    """Runs `theirs` before or after the import, and then `source`."""

    def run(first, theirs, source, **options):
        if first == "them":
            return die(source, before=theirs, **options)
        return die(theirs, source, **options)

    return run


@both_orders
@pytest.mark.parametrize(
    ("handler", "flags"),
    [
        ("raises", SA_NODEFER),
        pytest.param("raises", 0, marks=needs_kernel),
        ("resets", 0),
        ("returns", SA_RESETHAND),
        ("only_raises", SA_RESETHAND | SA_NODEFER),
    ],
)
def test_a_handler_that_gives_up_leads_to_a_dump_at_the_first_fault(die_after, first, handler, flags):
    crash = die_after(first, f"lib.install(signal.SIGSEGV, lib.handler_that_{handler}, {flags})", "lib.fault()")
    assert_whole_crash(crash)
    assert crash.stderr.count("the other handler ran") == 1
    assert crash.raw["crash_info"]["address"] == "0x0"


def test_a_handler_that_aborts_dies_of_that_and_reports_the_fault(die):
    crash = die("lib.install(signal.SIGSEGV, lib.handler_that_aborts, 0); lib.fault()")
    assert_whole_crash(crash, status=-signal.SIGABRT)
    assert crash.raw["crash_info"]["relayed_as"] == "SIGABRT"


@pytest.mark.parametrize(
    "install",
    ["lib.install(signal.SIGABRT, lib.handler_that_returns, 0)", "signal.signal(signal.SIGABRT, lambda *_: None)"],
)
def test_abort_is_caught_after_a_handler_returns_but_a_plain_raise_is_survived(die, install):
    crash = die(install, "signal.raise_signal(signal.SIGABRT); print('alive', flush=True); lib.check_positive(0)")
    assert (crash.status, crash.stdout) == (-signal.SIGABRT, "alive\n")
    assert_in_order(crashing_thread(crash.dump), "abort", "check_positive", "work")


@both_orders
def test_an_overflow_reaches_a_handler_that_asked_for_no_alternate_stack(die_after, first):
    crash = die_after(
        first, f"lib.install(signal.SIGSEGV, lib.handler_that_raises, {SA_NODEFER})", "lib.run_in_thread(lib.overflow)"
    )
    assert "the other handler ran" in crash.stderr
    assert functions(crashing_thread(crash.dump))[0] == "descend"


LAZY_PAGE = """
    def touch(size, nested=0):
        handlers.touch_lazy_page.restype = ctypes.c_double
        print(handlers.touch_lazy_page(ctypes.c_size_t(size), nested, ctypes.c_double(2.5)))
        print(handlers.did_run_on_alternate_stack() & 1)
"""


@pytest.mark.parametrize(
    "source",
    [
        "touch(1 << 20)",
        "import faulthandler; faulthandler.enable(); touch(128 << 10)",
        "thread = threading.Thread(target=touch, args=(1 << 20,)); thread.start(); thread.join()",
        "touch(100, signal.SIGUSR1)",
    ],
    ids=["large", "on_a_small_alternate_stack", "in_a_thread", "interrupted_by_another_signal"],
)
def test_a_handler_that_asked_for_no_alternate_stack_runs_on_the_threads_own(die, source):
    result = die(LAZY_PAGE, source)
    assert (result.status, result.stdout, result.paths) == (0, "2.5\n0\n", [])


@pytest.mark.parametrize("block_all", [False, True])
def test_a_handler_may_leave_by_a_jump_and_a_later_overflow_is_still_caught(die, block_all):
    crash = die(
        f"print(handlers.count_failed_probes(1000, {block_all}), flush=True)",
        "signal.signal(signal.SIGSEGV, signal.SIG_DFL); lib.overflow()",
    )
    assert crash.stdout == "1000\n"
    assert functions(crashing_thread(crash.dump))[0] == "descend"


@both_orders
@pytest.mark.parametrize("then", ["pass", "faulthandler.disable()"])
def test_faulthandler_speaks_first_while_it_is_enabled(die_after, first, then):
    crash = die_after(first, "import faulthandler; faulthandler.enable()", f"{then}; lib.fault()")
    assert_whole_crash(crash)
    assert ("Fatal Python error" in crash.stderr) == (then == "pass")


@needs_kernel
def test_a_signal_sent_past_faulthandler_keeps_its_sender(die):
    crash = die("import faulthandler; faulthandler.enable(); os.system(f'kill -SEGV {os.getpid()}'); time.sleep(30)")
    assert crash.raw["crash_info"]["type"] == "SIGSEGV / SI_USER"
    assert crash.raw["crash_info"]["sender"]["pid"] != crash.raw["pid"]


@needs_kernel
@pytest.mark.parametrize("where", ["conftest.py", "test_it.py"])
def test_a_crash_under_pytest_leaves_a_dump(prelude, tmp_path, where):
    (tmp_path / "test_it.py").write_text(f"{prelude}\ndef test_work():\n    lib.fault()\n")
    with (tmp_path / where).open("a") as file:
        file.write("import segvcatch\n")
    result = run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps"})
    assert result.returncode == -signal.SIGSEGV
    [dump] = (tmp_path / "dumps").glob("*.json")
    assert '"function":"write_at"' in dump.read_text()


QUERY = """
    def show(number):
        handler, flags = ctypes.c_void_p(), ctypes.c_int()
        lib.query(number, ctypes.byref(handler), ctypes.byref(flags))
        theirs = ctypes.cast(lib.handler_that_returns, ctypes.c_void_p).value
        print(number, "theirs" if handler.value == theirs else handler.value, flags.value, signal.getsignal(number))
    for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGUSR1):
        show(number)
        for flags in (0, 4, 0x08000000, -0x80000000):
            lib.install(number, lib.handler_that_returns, flags)
            show(number)
        signal.raise_signal(number)
        handlers.run_in_masked_handler(lib.nothing)
        print(handlers.is_masked_handler_installed())
        print(signal.signal(number, signal.SIG_IGN))
        show(number)
        print(signal.signal(number, signal.SIG_DFL))
        show(number)
"""


def test_a_program_sees_the_actions_that_it_would_see_without_us(die):
    armed, bare = (die(QUERY, env={"SEGVCATCH": switch}) for switch in (1, 0))
    assert (armed.status, armed.stdout, armed.stderr) == (0, bare.stdout, bare.stderr)
    assert "theirs" in armed.stdout


LIBC_ADDRESS = """
    def is_hooked():
        address = ctypes.cast(ctypes.CDLL("libc.so.6").sigaction, ctypes.c_void_p).value
        with open("/proc/self/maps") as maps:
            spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "/libc" in line]
        return not any(start <= address < end for start, end in spans)
"""


@pytest.mark.parametrize(("switch", "state"), [(1, "on"), (0, "off")])
def test_hooks_can_be_switched_off(die, switch, state):
    crash = die(LIBC_ADDRESS, "print(is_hooked(), flush=True); lib.fault()", env={"SEGVCATCH_HOOKS": switch})
    assert_whole_crash(crash)
    assert (crash.stdout, crash.raw["capture"]["hooks"]) == (f"{bool(switch)}\n", state)


@pytest.mark.parametrize("undo", ["segvcatch.disable()", "segvcatch.configure(hooks=False)"])
def test_hooks_can_be_taken_out_again(die, undo):
    assert die(LIBC_ADDRESS, f"print(is_hooked()); {undo}; print(is_hooked())").stdout == "True\nFalse\n"


@needs_kernel
def test_without_hooks_faulthandler_still_leads_to_the_first_fault(die):
    assert_whole_crash(die("import faulthandler; faulthandler.enable(); lib.fault()", env={"SEGVCATCH_HOOKS": 0}))


def test_a_handler_that_chains_with_nonsense_for_arguments_still_gets_a_dump(die):
    source = "lib.install(signal.SIGSEGV, lib.handler_that_chains_without_context, 0); lib.fault()"
    crash = die(source, env={"SEGVCATCH_HOOKS": 0})
    assert crash.status == -signal.SIGSEGV
    assert_in_order(crashing_thread(crash.dump), "write_at", "fault", "work")


@needs_kernel
def test_where_libc_cannot_be_patched_plain_handlers_are_used(die):
    crash = die(deny("mprotect"), "segvcatch.enable(); lib.fault()", env={"SEGVCATCH": 0})
    assert crash.status == -signal.SIGSEGV
    assert crash.raw["capture"]["hooks"] == "failed"
    assert "could not be hooked" in soft_errors(crash.raw)


@needs_kernel
@pytest.mark.parametrize(
    "source",
    [
        "lib.run_in_thread(lib.overflow)",
        "signal.signal(signal.SIGSEGV, signal.SIG_DFL); lib.fault()",
        "signal.signal(signal.SIGABRT, print); os.abort()",
    ],
    ids=["overflow", "reset", "abort"],
)
def test_a_preloaded_wrapper_of_libc_hides_no_crash(die, tmp_path, source):
    wrapper = build_library(PROGRAMS / "wrapper.c", tmp_path / "libwrapper.so", compiler="gcc")
    assert die(source, env={"LD_PRELOAD": wrapper}).raw["capture"]["hooks"] == "on"


@needs_kernel
def test_a_wrapper_that_cannot_be_redirected_is_noticed(die, tmp_path):
    wrapper = build_library(PROGRAMS / "wrapper.c", tmp_path / "libwrapper.so", "-DHIDE", compiler="gcc")
    assert die("lib.fault()", env={"LD_PRELOAD": wrapper}).raw["capture"]["hooks"] == "failed"
