"""Decides whether the crashing thread ran off the end of its stack."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.format.model import Dump, Thread
from segvcatch.stack.signals import fault_address

# How far below the stack pointer a function may reach: the red zone, or a probe for a large frame.
REACH = 64 << 10
# A stack pointer further than this below its stack is damaged, not the work of one large frame.
MAX_FRAME = 4 << 30
# The outermost frame lies below only the environment or the thread's own variables.
MAX_HEADROOM = 1 << 20
# Where the stack's bounds are unknown, it takes this many frames to believe that it is full.
MIN_DEPTH = 64
PAGE = 4096
# The kernel keeps this much free below a stack, so a mapping that near is the stack's true end.
GUARD_GAP = 1 << 20


class Overflow(NamedTuple):
    address: int  # of the access that failed
    stack_pointer: int
    start: int  # of the stack as far as it was mapped, lowest address first
    end: int


def find_overflow(dump: Dump) -> Overflow | None:
    """It needs no names, and does without the memory map where the dump lacks one."""
    address, thread = fault_address(dump), dump.crashed
    top = next((frame for frame in thread.frames if frame.is_native), None) if thread else None
    if address is None or thread is None or top is None or dump.crash_info.access == "execute":
        return None
    pointer = top.registers.get("rsp") or top.registers.get("sp") or top.stack_pointer
    if pointer is None or address == top.offset:
        return None
    for start, end in _possible_stacks(dump, thread, address, pointer):
        # A wild pointer may also land just below a stack, but then the stack pointer is nowhere near it.
        if pointer - REACH <= address < start and pointer > start - MAX_FRAME:
            return Overflow(address, pointer, start, end)
    return None


def is_within_limit(dump: Dump, overflow: Overflow) -> bool:
    """Whether it is the main thread's stack, and neither its limit nor another mapping stopped it."""
    stack, limit = dump.mapping_at(overflow.start), dump.process.limits.get("stack")
    if stack is None or stack.path != "[stack]" or limit is None:
        return False
    below = max((mapping.end for mapping in dump.memory_map if mapping.end <= stack.start), default=0)
    is_over = bool(limit.soft) and stack.end - overflow.address > (limit.soft or 0)
    return not is_over and overflow.address - below > GUARD_GAP + REACH


def _possible_stacks(dump: Dump, thread: Thread, address: int, pointer: int) -> Iterator[tuple[int, int]]:
    """The bounds of the stack that the thread came from, best first. The stack pointer itself may have left it."""
    pointers = [frame.stack_pointer for frame in thread.frames if frame.stack_pointer and not frame.is_guess]
    mapping = dump.mapping_at(pointers[-1]) if len(pointers) > 1 else None
    if mapping and "w" in mapping.permissions:
        # The kernel merges a stack with any like mapping above it.
        merged = thread.unwound and mapping.end - pointers[-1] > MAX_HEADROOM
        yield mapping.start, pointers[-1] if merged else mapping.end
    if thread.stack_start and thread.stack_end:
        yield thread.stack_start, thread.stack_end
    if len(pointers) >= MIN_DEPTH and address < min(pointer + REACH, pointers[-1]):
        yield address - address % PAGE + PAGE, pointers[-1]
