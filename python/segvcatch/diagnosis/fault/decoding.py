"""Decodes the faulting instruction with Capstone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import capstone  # type: ignore[import-untyped]

from segvcatch.diagnosis.fault.cpu_features import arm_features, x86_features

_WORD = (1 << 64) - 1
_TRAPS = ("ud0", "ud1", "ud2", "ud2b", "int3", "int1", "hlt", "brk", "udf")
_ARM_UPDATES = ("ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum", "cas", "swp")
# What an instruction does to its first operand, in Intel's order.
_X86_READS = ("cmp", "test", "push", "call", "jmp", "div", "idiv", "mul", "imul", "bt", "fld", "fild")
_X86_WRITES = ("mov", "vmov", "stos", "set", "add", "sub", "inc", "dec", "and", "or", "xor", "xadd", "xchg", "cmpxchg")
_BRANCHES = ("call", "jmp", "blr", "br")


class Operand(NamedTuple):
    """A memory operand, and the address that the registers make of it."""

    address: int
    base: str | None
    base_value: int | None
    size: int
    index_register: str | None
    scale: int
    access: str | None = None  # "read" or "write"

    @property
    def is_misaligned_vector(self) -> bool:
        """Narrower operands of x86 may lie anywhere."""
        return self.size >= 16 and self.address % self.size != 0


class Instruction(NamedTuple):
    text: str  # the assembly, or the bytes if Capstone does not know them
    mnemonic: str | None
    features: list[str]  # what the CPU must have, as /proc/cpuinfo spells it
    operands: list[Operand]
    target: int | None = None  # of a branch through a register

    @property
    def is_trap(self) -> bool:
        return self.mnemonic in _TRAPS

    @property
    def is_branch(self) -> bool:
        return self.mnemonic in _BRANCHES


def decode(code: bytes, address: int, registers: Mapping[str, int], is_arm: bool) -> Instruction:
    """The first instruction of `code`, which lies at `address`."""
    found = next(capstone_for(is_arm).disasm(code, address, 1), None)
    if found is None:
        features = arm_features(code, "", "") if is_arm else x86_features(code, "", [])
        return Instruction(f"the bytes {code[: 4 if is_arm else 8].hex(' ')}", None, features, [])

    mnemonic = found.mnemonic.rpartition(" ")[2]  # without a prefix such as "lock" or "notrack"
    if is_arm:
        features = arm_features(code, mnemonic, found.op_str)
    else:
        features = x86_features(code, mnemonic, [found.group_name(group) for group in found.groups])
    known = {**registers, "rip": address + found.size}
    memory = (_memory(found, each, known, is_arm) for each in found.operands if each.type == capstone.CS_OP_MEM)
    through = [found.reg_name(each.reg) for each in found.operands if each.type == capstone.CS_OP_REG]
    target = known.get(through[-1]) if through and mnemonic in _BRANCHES else None
    text = f"`{found.mnemonic} {found.op_str}".strip() + "`"
    return Instruction(text, mnemonic, features, list(filter(None, memory)), target)


def added_into(register: str, code: bytes, is_arm: bool) -> list[str]:
    """The registers whose sum `code` last put in `register`, if it did so on the straight way to its own end."""
    decoder = capstone_for(is_arm)
    # `code` may start within an instruction. Decoding falls into step after a few, and must then end where it ends.
    tries = (list(decoder.disasm(code[start:], start)) for start in range(len(code)))
    before = next((found for found in tries if found and found[-1].address + found[-1].size == len(code)), [])
    for instruction in reversed(before):
        read, written = ([instruction.reg_name(number) for number in numbers] for numbers in instruction.regs_access())
        if register in written:
            return read if instruction.mnemonic in ("lea", "add") else []
        if instruction.mnemonic in (*_BRANCHES, "b", "bl", "ret"):
            break
    return []


def capstone_for(is_arm: bool) -> Any:
    machine = (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM) if is_arm else (capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder = capstone.Cs(*machine)
    decoder.detail = True
    return decoder


def _memory(found: Any, operand: Any, registers: Mapping[str, int], is_arm: bool) -> Operand | None:
    """None where the address depends on a register that the dump lacks: a vector, a segment or a narrow one."""
    memory = operand.mem
    base, index = (found.reg_name(number) if number else None for number in (memory.base, memory.index))
    if any(name and name not in registers for name in (base, index)) or (not is_arm and memory.segment):
        return None
    scale = 1 << operand.shift.value if is_arm else memory.scale
    base_value = registers[base] if base else None
    address = (base_value or 0) + (registers[index] * scale if index else 0) + memory.disp
    return Operand(
        address & _WORD, base, base_value, 0 if is_arm else operand.size, index, scale, _access(found, operand, is_arm)
    )


def _access(found: Any, operand: Any, is_arm: bool) -> str | None:
    """As the processor reports it, for which an update is a write. Capstone's own flags are wrong for many stores."""
    mnemonic = found.mnemonic.rpartition(" ")[2]
    if is_arm:
        return {"ld": "read", "st": "write"}.get(mnemonic[:2]) if not mnemonic.startswith(_ARM_UPDATES) else "write"
    if operand is not found.operands[0] and mnemonic != "xchg":
        return "read"
    return "read" if mnemonic in _X86_READS else "write" if mnemonic.startswith(_X86_WRITES) else None
