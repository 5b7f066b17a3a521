"""Whether the null pointer that a function used was one of its arguments, by reading its code up to the fault."""

from __future__ import annotations

import re
from typing import Any

from segvcatch.diagnosis.facts import Facts

_X86_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_ARM_ARGUMENTS = tuple(f"x{number}" for number in range(8))
_STACK_SLOT = r"\[(rbp|rsp|sp|x29)\b[^]]*\]$"


def is_null_argument(facts: Facts) -> bool | None:
    """None if that is unknown, as when the fault is further into the function than the dump's code reaches."""
    code, pc, offset = facts.crash.code, facts.pc, facts.natives[0].frame.function_offset
    if code is None or pc is None or offset is None or pc - offset < code.address or not facts.instruction:
        return None
    null = next((each.base for each in facts.instruction.operands if each.base_value == 0), None)
    if null is None:
        return None
    from segvcatch.diagnosis.fault.decoding import capstone_for

    start = pc - offset
    before = list(capstone_for(facts.is_arm).disasm(code.data[start - code.address : pc - code.address], start))
    if sum(instruction.size for instruction in before) != offset:
        return None
    holders = set(_ARM_ARGUMENTS if facts.is_arm else _X86_ARGUMENTS)
    for instruction in before:
        if instruction.mnemonic in ("call", "bl", "blr", "jmp", "b", "br", "ret"):
            return None  # the way to the fault is not a straight line
        _follow(instruction, holders)
    return null in holders


def _follow(instruction: Any, holders: set[str]) -> None:
    """Update the registers and stack slots that hold an argument."""
    target, _, source = instruction.op_str.partition(", ")
    if instruction.mnemonic == "str":
        target, source = source, target
    is_copy = instruction.mnemonic in ("mov", "ldr", "str") and source in holders
    holders.difference_update(_whole(instruction.reg_name(number)) for number in instruction.regs_access()[1])
    if instruction.mnemonic in ("mov", "ldr", "str"):
        holders.discard(target)
    if is_copy and ("[" not in target or re.search(_STACK_SLOT, target)):
        holders.add(target)


def _whole(register: str) -> str:
    """A write to `edi` or `w0` replaces `rdi` or `x0`."""
    return re.sub(r"^w", "x", re.sub(r"^e(\w\w)$", r"r\1", re.sub(r"^(r\d+)[dwb]$", r"\1", register)))


def may_be_a_result(facts: Facts) -> bool:
    """False if the null is a constant, or was loaded by a function that has called nothing and was not given it."""
    is_constant = facts.operand is not None and facts.operand.base is None
    return not is_constant and (not facts.natives or is_null_argument(facts) is not False)
