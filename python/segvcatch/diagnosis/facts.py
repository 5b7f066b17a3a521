"""The facts of a fault that several rules read, each worked out once."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from segvcatch.diagnosis.last_output import LastOutput
from segvcatch.format.model import Dump, Frame, Local, Memory, Module, Thread
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.aborts import failing_calls, is_logger
from segvcatch.stack.calls import Call, all_calls
from segvcatch.stack.job_errors import JobError, job_error
from segvcatch.stack.signals import fault_address, signal_code, signal_origin

if TYPE_CHECKING:
    from segvcatch.diagnosis.fault.decoding import Instruction, Operand

# Linux maps nothing this low, so that a field of a null object always faults.
NULL_ZONE = 64 << 10
# A fault is this close to the pointer that led to it, if it is at a field of what that pointed to.
FIELD_REACH = 4096
WIDEST_ACCESS = 64
_ALLOCATING = (
    r"(__GI_)?_*(libc_|int_|mid_|je_|tc_|mi_)?(c?free|malloc|calloc|realloc|memalign|posix_memalign|aligned_alloc)"
    r"(_(chunk|merge_chunk|consolidate|printerr))?$|unlink_chunk|tcache_|sysmalloc|munmap_chunk"
)
_PYTHONS_ALLOCATOR = r"pymalloc_(alloc|free)|_?PyObject_(Malloc|Free|Calloc|Realloc)$|_PyMem_DebugCheckAddress"


class Facts:
    """What the signal, the registers and the stack of the event's thread say."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.crash = dump.crash_info
        self.thread = dump.event_thread or Thread()
        self.signal = self.crash.signal
        self.code = signal_code(dump)
        self.origin = signal_origin(dump)
        self.is_arm = dump.system_info.cpu_arch == "arm64"

    # What happened

    @property
    def is_fault(self) -> bool:
        """Whether an instruction raised the signal, and nobody sent it."""
        return self.origin == "fault"

    @property
    def is_memory_fault(self) -> bool:
        return self.is_fault and self.signal in ("SIGSEGV", "SIGBUS")

    @property
    def is_protection_fault(self) -> bool:
        """Whether x86 refused the instruction before it touched memory. The kernel then gives the address as 0."""
        return self.is_memory_fault and self.code == "SI_KERNEL"

    @property
    def is_abort(self) -> bool:
        return self.signal == "SIGABRT" and self.origin == "raise"

    @property
    def address(self) -> int | None:
        """The address of a memory fault, where the kernel knows it."""
        return fault_address(self.dump)

    @property
    def bad_address(self) -> int | None:
        """`address`, or else the one that the kernel did not report because no address has such bits."""
        if not self.is_protection_fault or not self.instruction:
            return self.address
        tried = [*(operand.address for operand in self.instruction.operands), self.instruction.target]
        return next((address for address in tried if address and not is_canonical(address)), None)

    @property
    def is_jump(self) -> bool:
        """Whether the fault came from fetching an instruction."""
        return self.address is not None and (self.crash.access == "execute" or self.address == self.pc)

    @property
    def jump_target(self) -> int | None:
        """Where a wild jump went. x86 refuses one that cannot be an address, and then only the dump's memory tells."""
        if self.is_jump or not self.instruction:
            return self.address
        saved = filter(None, [self.thread.stack_memory, *(pointee.memory for pointee in self.crash.pointees)])
        words = (word_at(memory, operand.address) for memory in saved for operand in self.instruction.operands)
        return self.instruction.target or next(filter(None, words), None)

    @property
    def data_address(self) -> int | None:
        return None if self.is_jump else self.address

    @property
    def access(self) -> str:
        return self.crash.access if self.crash.access in ("read", "write") else "access"

    @property
    def message(self) -> str:
        return self.crash.assertion or ""

    @cached_property
    def job_error(self) -> JobError | None:
        return job_error(self.dump)

    @cached_property
    def output(self) -> LastOutput:
        return LastOutput(self.dump, any(map(is_logger, failing_calls(self.dump, self.natives))))

    # The machine's state

    @cached_property
    def registers(self) -> dict[str, int]:
        return dict(next((frame.registers for frame in self.thread.frames if frame.registers), {}))

    @property
    def pc(self) -> int | None:
        return self.natives[0].frame.offset if self.natives else None

    @cached_property
    def instruction(self) -> Instruction | None:
        """The instruction at the PC, if its bytes were captured. Decoding loads a large library, so ask late."""
        code, pc = self.crash.code, self.pc
        if code is None or pc is None or not code.address <= pc < code.address + len(code.data):
            return None
        from segvcatch.diagnosis.fault.decoding import decode

        return decode(code.data[pc - code.address :], pc, self.registers, self.is_arm)

    @cached_property
    def operand(self) -> Operand | None:
        """The instruction's operand that faulted. An access that crosses into a page faults there, past its start."""
        address = None if self.is_jump else self.bad_address
        operands = self.instruction.operands if address is not None and self.instruction else []
        return next((each for each in operands if 0 <= (address or 0) - each.address < WIDEST_ACCESS), None)

    @property
    def decoded_access(self) -> str | None:
        """Whether the fault was a "read" or a "write", by the instruction. A core does not record that."""
        if self.address is None or not self.instruction:
            return None
        is_push = self.instruction.mnemonic in ("call", "push") and self.address == self.registers.get("rsp", 0) - 8
        return "write" if is_push else self.operand.access if self.operand else None

    # Where it happened

    @cached_property
    def calls(self) -> list[Call]:
        """The crashing stack, innermost first."""
        return all_calls(self.dump, self.thread)

    @cached_property
    def natives(self) -> list[Call]:
        """The native calls inside the innermost Python frame: the code that was running."""
        return list(takewhile(lambda call: call.frame.is_native, self.calls))

    def native_named(self, *parts: str) -> Call | None:
        """The innermost of `natives` whose name holds one of `parts`."""
        return next((call for call in self.natives if any(part in call.function for part in parts)), None)

    def is_running_in(self, module: Module | None) -> bool:
        return module is not None and any(call.module is module for call in self.natives)

    @cached_property
    def allocator_call(self) -> Call | None:
        """The allocator's entry point, if everything inside it is the allocator's or the C library's."""
        found = None
        for call in self.natives:
            if call.role == "runtime":
                found = call if re.match(_ALLOCATING, call.function) else found
            elif has_trait(call.module, Trait.ALLOCATOR):
                found = call
            elif call.role == "interpreter" and re.match(_PYTHONS_ALLOCATOR, call.function):
                return None if self.lacks_gil else call  # without the GIL it faults on a sound heap too
            elif not (call.role == "interpreter" and (call.inlined or "fatal" in call.function.lower())):
                break
        return found

    @property
    def lacks_gil(self) -> bool:
        """Where the capture could not read Python's state, no thread runs Python, and none is marked as the holder."""
        python, is_known = self.dump.python, any(thread.runs_python for thread in self.dump.threads)
        return is_known and not self.thread.holds_gil and not python.free_threaded and python.state == "running"

    @cached_property
    def arguments(self) -> list[Local]:
        return arguments_of(self.thread)


def arguments_of(thread: Thread) -> list[Local]:
    """What the Python call in progress was given: its operands, or else the locals that its line names."""
    frame = next((frame for frame in thread.frames if not frame.is_native), None)
    return (frame.operands or named_in_line(frame)) if frame else []


def named_in_line(frame: Frame) -> list[Local]:
    names = set(re.findall(r"\w+", frame.source_line or ""))
    return [local for local in frame.locals if local.name in names]


def is_canonical(address: int) -> bool:
    """x86 has 48 bits of address, and the rest must repeat the top one."""
    return address >> 47 in (0, (1 << 17) - 1)


def signed(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


def word_at(memory: Memory, address: int) -> int | None:
    offset = address - memory.address
    return int.from_bytes(memory.data[offset : offset + 8], "little") if 0 <= offset <= len(memory.data) - 8 else None
