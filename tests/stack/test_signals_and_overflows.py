import pytest

from segvcatch.format.model import Sender
from segvcatch.stack.overflow import find_overflow
from segvcatch.stack.signals import signal_origin
from support.made_up import LIBC, PID, STACK_END, STACK_START, dump, native


@pytest.mark.parametrize(
    ("code", "fields", "function", "origin"),
    [
        ("SEGV_MAPERR", {"signal_code": 1}, "strlen", "fault"),
        ("SI_KERNEL", {"signal_code": 128}, "strlen", "fault"),
        ("SI_TKILL", {"sender": Sender(PID)}, "raise", "raise"),
        ("SI_TKILL", {"sender": Sender(PID)}, "read", "thread"),
        ("SI_TKILL", {"sender": Sender(7)}, "raise", "process"),
        ("SI_USER", {"sender": Sender(PID)}, "kill", "own_pid"),
        ("SI_USER", {"sender": Sender(0)}, "read", "process"),
        ("SI_TIMER", {}, "read", "kernel"),
        ("-60", {"signal_code": -60}, "read", "kernel"),
    ],
)
def test_origin_follows_from_the_code_the_sender_and_the_stack(code, fields, function, origin):
    assert signal_origin(dump(native(function, LIBC), type=f"SIGSEGV / {code}", crash=fields)) == origin


def deep_crash(pointer, address):
    return dump(*(native("walk", stack_pointer=pointer + 32 * depth) for depth in range(100)), address=address)


def test_overflow_is_found_where_the_stacks_bounds_are_unknown():
    crash = deep_crash(STACK_START, STACK_START - 8)
    crash.crashed.stack_start = crash.crashed.stack_end = None
    assert find_overflow(crash).start == STACK_START


def test_write_past_the_top_of_a_deep_stack_is_no_overflow():
    assert find_overflow(deep_crash(STACK_END - 8192, STACK_END)) is None
