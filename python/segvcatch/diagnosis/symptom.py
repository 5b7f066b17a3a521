"""Decides a dump's one symptom: what the processor, the kernel or the run-time saw."""

from __future__ import annotations

from enum import Flag, auto

from segvcatch.diagnosis.facts import NULL_ZONE, Facts, is_canonical, signed
from segvcatch.stack.aborts import is_guard_allocator
from segvcatch.stack.block_sites import hunted_block
from segvcatch.stack.exceptions import fatal_chain
from segvcatch.stack.glibc_messages import failed_condition, heap_complaint
from segvcatch.stack.overflow import find_overflow, is_within_limit


class Symptom(Flag):
    NONE = 0
    NULL_POINTER = auto()
    UNMAPPED = auto()
    PROTECTED = auto()
    READ_ONLY = auto()
    MISALIGNED = auto()
    WILD_JUMP = auto()
    MISSING_PAGE = auto()  # of a mapped file
    STACK_OVERFLOW = auto()
    STACK_CANNOT_GROW = auto()
    STACK_SMASHED = auto()
    HEAP_DAMAGED = auto()
    ILLEGAL_INSTRUCTION = auto()
    TRAP = auto()
    ARITHMETIC = auto()
    BLOCKED_SYSTEM_CALL = auto()
    MACHINE_CHECK = auto()
    OTHER_FAULT = auto()
    CXX_EXCEPTION = auto()
    ASSERTION = auto()
    ABORT = auto()
    SENT = auto()
    HUNTED_ACCESS = auto()  # `segvcatch hunt` stopped the thread that misused a block
    HUNTED_DAMAGE = auto()  # it found damage later, so the thread is a bystander
    EXCEPTION = auto()
    HANG = auto()
    TERMINATED = auto()
    SNAPSHOT = auto()
    KILLED = auto()
    EXITED = auto()


STRAY_ACCESS = Symptom.UNMAPPED | Symptom.PROTECTED | Symptom.READ_ONLY
BAD_POINTER = STRAY_ACCESS | Symptom.NULL_POINTER | Symptom.WILD_JUMP | Symptom.MISALIGNED | Symptom.OTHER_FAULT
BAD_MEMORY = BAD_POINTER | Symptom.HEAP_DAMAGED
GAVE_UP = Symptom.CXX_EXCEPTION | Symptom.ASSERTION | Symptom.ABORT | Symptom.TRAP
# What code does when the state that it relies on is not what it should be.
BAD_STATE = BAD_MEMORY | GAVE_UP | Symptom.ARITHMETIC
OWN_CRASH = BAD_STATE | Symptom.STACK_OVERFLOW | Symptom.STACK_SMASHED | Symptom.ILLEGAL_INSTRUCTION
# The events that may find a process standing still.
MAYBE_STALLED = Symptom.HANG | Symptom.TERMINATED | Symptom.SNAPSHOT | Symptom.KILLED | Symptom.SENT

_EVENTS = {
    "exception": Symptom.EXCEPTION,
    "hang": Symptom.HANG,
    "terminated": Symptom.TERMINATED,
    "snapshot": Symptom.SNAPSHOT,
    "running": Symptom.SNAPSHOT,
    "killed": Symptom.KILLED,
    "exited": Symptom.EXITED,
}
THROWS = ("__cxa_throw", "__cxa_rethrow", "rethrow_exception")
TERMINATES = ("std::terminate", "call_terminate", "terminate_handler", "__cxxabiv1::__terminate")
_ASSERTS = ("__assert_fail", "__libc_assert_fail", "__glibcxx_assert_fail", "__chk_fail")
# An element of a null array may lie this far up. The registers must then show the null.
_NULL_ARRAY = 1 << 32
_BREAKPOINT = b"\xcc"


def classify(facts: Facts) -> Symptom:
    dump = facts.dump
    if not dump.is_crash or not facts.signal:
        return Symptom.EXCEPTION if fatal_chain(dump) else _EVENTS.get(dump.event.kind, Symptom.NONE)
    if block := hunted_block(dump):
        return Symptom.HUNTED_DAMAGE if block.error == "damage" else Symptom.HUNTED_ACCESS
    if facts.code.startswith("BUS_MCEERR"):
        return Symptom.MACHINE_CHECK
    if facts.is_abort:
        return _abort(facts)
    if not facts.is_fault:
        return Symptom.OTHER_FAULT if _is_raised_again(facts) else Symptom.SENT
    if facts.is_memory_fault:
        return _memory_fault(facts)
    if facts.signal in ("SIGILL", "SIGTRAP") and trap_instruction(facts):
        return Symptom.TRAP
    by_signal = {"SIGILL": Symptom.ILLEGAL_INSTRUCTION, "SIGFPE": Symptom.ARITHMETIC}
    return {**by_signal, "SIGSYS": Symptom.BLOCKED_SYSTEM_CALL}.get(facts.signal, Symptom.OTHER_FAULT)


def _abort(facts: Facts) -> Symptom:
    in_allocator = facts.allocator_call or any(map(is_guard_allocator, facts.natives))
    if heap_complaint(facts.message) or (in_allocator and not facts.crash.exception):
        return Symptom.HEAP_DAMAGED
    if "stack smashing detected" in facts.message or facts.native_named("__stack_chk_fail"):
        return Symptom.STACK_SMASHED
    if facts.crash.exception and _is_uncaught(facts):
        return Symptom.CXX_EXCEPTION
    is_check = failed_condition(facts.message) or "buffer overflow detected" in facts.message
    return Symptom.ASSERTION if is_check or facts.native_named(*_ASSERTS) else Symptom.ABORT


def _is_uncaught(facts: Facts) -> bool:
    """A catch block that calls abort() has a current exception too. Stripped frames cannot tell the two apart."""
    outside_libc = [call for call in facts.natives if call.role != "runtime"][:3]
    is_stripped = not facts.native_named("assert") and not any(call.function for call in outside_libc)
    return bool(facts.native_named(*THROWS, *TERMINATES)) or is_stripped


def _is_raised_again(facts: Facts) -> bool:
    """A handler that raises its signal again leaves the interrupted frame's registers further down the stack."""
    outer = (call for call in facts.natives if call.frame is not facts.natives[0].frame)
    is_in_handler = any(call.frame.trust == "context" or "restore_rt" in call.function for call in outer)
    return facts.origin in ("raise", "thread") and is_in_handler


def _memory_fault(facts: Facts) -> Symptom:
    if overflow := find_overflow(facts.dump):
        return Symptom.STACK_CANNOT_GROW if is_within_limit(facts.dump, overflow) else Symptom.STACK_OVERFLOW
    if facts.code == "BUS_ADRERR":
        return Symptom.MISSING_PAGE
    if facts.is_jump:
        return Symptom.WILD_JUMP
    if facts.allocator_call:
        return Symptom.HEAP_DAMAGED
    if facts.code == "BUS_ADRALN":
        return Symptom.MISALIGNED
    if facts.address is None:
        return _refused_instruction(facts)
    if _is_null(facts, facts.address):
        return Symptom.NULL_POINTER
    if not (mapping := facts.dump.mapping_at(facts.address)):
        return Symptom.UNMAPPED if facts.code == "SEGV_MAPERR" else Symptom.OTHER_FAULT
    if mapping.permissions.startswith("--"):
        return Symptom.PROTECTED
    is_read_only = mapping.permissions.startswith("r-") and facts.access != "read"
    return Symptom.READ_ONLY if is_read_only else Symptom.OTHER_FAULT


def _refused_instruction(facts: Facts) -> Symptom:
    """x86 gives no address for these, so the instruction must tell."""
    if not (instruction := facts.instruction):
        return Symptom.OTHER_FAULT
    if instruction.mnemonic == "ret":
        return Symptom.STACK_SMASHED
    if instruction.is_trap:
        return Symptom.TRAP
    if not all(is_canonical(operand.address) for operand in instruction.operands):
        return Symptom.UNMAPPED
    if instruction.is_branch:
        return Symptom.WILD_JUMP
    is_misaligned = any(operand.is_misaligned_vector for operand in instruction.operands)
    return Symptom.MISALIGNED if is_misaligned else Symptom.OTHER_FAULT


def _is_null(facts: Facts, address: int) -> bool:
    """An address near 0 is not enough: a pointer that was overwritten by -1 or by a count leads there too."""
    offset = signed(address)
    if offset == -1 or not -NULL_ZONE <= offset < _NULL_ARRAY:  # -1 is what a failed mmap returns
        return False
    if offset >= NULL_ZONE:
        return bool(facts.operand and facts.operand.base_value == 0)
    is_suspect = any(_may_be_the_pointer(facts, signed(value), offset) for value in facts.registers.values())
    if not is_suspect or not facts.operand:
        return True
    base = signed(facts.operand.base_value or 0)
    is_count = base % 4 != 0 and facts.operand.size == 8 and facts.natives[0].role != "runtime"
    return facts.operand.index_register is not None or not (base < 0 <= offset or is_count)


def _may_be_the_pointer(facts: Facts, value: int, offset: int) -> bool:
    """Decoding loads a large library, so this first looks for the displacement among the instruction's bytes."""
    code, pc, displacement = facts.crash.code, facts.pc, offset - value
    if not (value < 0 <= offset or value % 4) or not 0 <= displacement < NULL_ZONE or code is None or pc is None:
        return False
    return facts.is_arm or not displacement or displacement % 256 in code.data[pc - code.address + 2 :][:6]


def trap_instruction(facts: Facts) -> str | None:
    """The instruction, if its only purpose is to stop the program."""
    code = facts.crash.code
    # After x86's breakpoint, the PC is already at the next instruction.
    before = code.data[: max((facts.pc or 0) - code.address, 0)] if code else b""
    if facts.signal == "SIGTRAP" and not facts.is_arm and before.endswith(_BREAKPOINT):
        return "`int3`"
    return facts.instruction.text if facts.instruction and facts.instruction.is_trap else None
