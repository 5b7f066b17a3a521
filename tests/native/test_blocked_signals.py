"""Code that blocks every signal sees what it would see without segvcatch, and its faults still leave a dump."""

import signal

import pytest

from support.crashing import crashing_thread, functions
from support.native import SECCOMP_TRAP, deny, needs_kernel

pytestmark = needs_kernel
WAYS_TO_BLOCK = ["run_in_masked_thread", "run_in_masked_handler", "run_in_thread_born_masked"]


@pytest.mark.parametrize("way", WAYS_TO_BLOCK)
@pytest.mark.parametrize(
    ("work", "number"),
    [("fault", signal.SIGSEGV), ("breakpoint", signal.SIGTRAP), ("illegal_instruction", signal.SIGILL)],
)
def test_a_fault_with_every_signal_blocked_leaves_a_dump(die, way, work, number):
    crash = die(f"handlers.{way}(lib.{work})")
    assert crash.status == -number
    assert work in functions(crashing_thread(crash.dump))


def test_so_does_a_trapped_system_call(die):
    crash = die(deny("getpgid", action=SECCOMP_TRAP), "lib.block_every_signal(); os.getpgid(0)")
    assert crash.raw["crash_info"]["type"] == "SIGSYS / SYS_SECCOMP"


def test_so_does_a_process_that_was_started_with_every_signal_blocked(die):
    assert die("lib.fault()", before="lib.block_every_signal()").raw["crash_info"]["address"] == "0x0"


@pytest.mark.parametrize("way", WAYS_TO_BLOCK)
def test_the_programs_handler_does_not_run_for_a_fault_that_it_had_blocked(die, way):
    crash = die(f"lib.install(signal.SIGSEGV, lib.handler_that_aborts, 0); handlers.{way}(lib.fault)")
    assert (crash.status, len(crash.paths)) == (-signal.SIGSEGV, 1)
    assert "the other handler ran" not in crash.stderr


SEND_WHILE_BLOCKED = """
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS):
        for send in (signal.raise_signal, lambda number: os.kill(os.getpid(), number)):
            for take in (lambda: None, lambda: print(bool(signal.sigtimedwait([number], 0)))):
                ran = []
                steps = [
                    lambda: signal.signal(number, {action}),
                    lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()),
                ]
                [step() for step in steps[::{order}]]
                send(number)
                print(int(number), len(ran), signal.sigpending() == {{number}})
                take()
                signal.pthread_sigmask(signal.SIG_SETMASK, [])
                print(len(ran))
                signal.signal(number, signal.SIG_DFL)
"""


@pytest.mark.parametrize("action", ["lambda *_: ran.append(1)", "signal.SIG_IGN"], ids=["handled", "ignored"])
@pytest.mark.parametrize("order", [1, -1], ids=["set_first", "blocked_first"])
def test_a_signal_that_is_sent_meanwhile_stays_pending(die, action, order):
    armed, bare = (die(SEND_WHILE_BLOCKED.format(action=action, order=order), env={"SEGVCATCH": on}) for on in (1, 0))
    assert (armed.status, armed.stdout, armed.paths) == (0, bare.stdout, [])
    assert "11 0 True" in armed.stdout


def test_one_that_is_sent_to_a_handler_that_blocks_everything_comes_after_it(die):
    result = die("""
        lib.install(signal.SIGBUS, lib.handler_that_returns, 0)
        send = lambda: (signal.raise_signal(signal.SIGBUS), os.write(2, b"sent\\n")) and None
        handlers.run_in_masked_handler(ctypes.CFUNCTYPE(None)(send))
    """)
    assert (result.status, result.stderr) == (0, "sent\nthe other handler ran\n")
