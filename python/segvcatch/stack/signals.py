"""Which signal a dump is of, and where it came from."""

from __future__ import annotations

import re
from typing import Literal

from segvcatch.format.model import Dump
from segvcatch.stack.owners import role

# "fault": an instruction caused it. "raise": the thread sent it to itself, as abort() does. The others were sent with
# no regard to what the thread was doing: by another "thread", by the process to its "own_pid", by another
# "process", or by the "kernel" for a timer or a queue.
Origin = Literal["fault", "raise", "thread", "own_pid", "process", "kernel"]

_SENT_CODES = ("SI_USER", "SI_TKILL", "SI_QUEUE", "SI_TIMER", "SI_MESGQ", "SI_ASYNCIO", "SI_SIGIO")
_SENDING_FUNCTIONS = re.compile("raise|abort|kill|gsignal|syscall")
# abort() is within this many frames of the system call that sends its signal.
ABORT_DEPTH = 8


def signal_origin(dump: Dump) -> Origin | None:
    """None if the dump is of no crash."""
    if not dump.is_crash:
        return None
    crash, code = dump.crash_info, signal_code(dump)
    if crash.sender and crash.sender.pid != dump.pid:
        return "process"
    if code == "SI_TKILL":
        return "thread" if _was_interrupted(dump) else "raise"
    if crash.sender:
        return "own_pid"
    # Linux numbers the codes of faults from 1, and those of sent signals from 0 down.
    return "kernel" if code in _SENT_CODES or (crash.signal_code or 0) < 0 else "fault"


def ending_signal(dump: Dump) -> str:
    """The name of the signal that the dump is about. Empty if there is none, or if nobody saw how the process ended."""
    event = dump.event
    if event.kind == "terminated":
        return event.signal or "SIGTERM"
    return "SIGKILL" if event.kind == "killed" and event.end_time else dump.crash_info.signal


def signal_code(dump: Dump) -> str:
    """Such as "SEGV_MAPERR"."""
    return dump.crash_info.type.partition(" / ")[2]


def fault_address(dump: Dump) -> int | None:
    """The address of a memory fault, where the kernel knows it. Under SI_KERNEL, x86 always reports 0."""
    is_memory_fault = dump.crash_info.signal in ("SIGSEGV", "SIGBUS") and signal_origin(dump) == "fault"
    return dump.crash_info.address if is_memory_fault and signal_code(dump) != "SI_KERNEL" else None


def _was_interrupted(dump: Dump) -> bool:
    """Whether the crashing thread is visibly doing something other than raising the signal."""
    thread = dump.crashed
    has_name = False
    for frame in thread.frames[:ABORT_DEPTH] if thread else ():
        if frame.function and _SENDING_FUNCTIONS.search(frame.function):
            return False
        if role(dump, dump.module_at(frame.instruction)) != "runtime":
            break
        has_name = has_name or bool(frame.function)
    return has_name
