"""The facts of a crash that several rules read, each worked out once."""

from __future__ import annotations

from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from segvcatch.dump.model import Dump, Finding, Mapping, Module, Thread
from segvcatch.stacks.calls import Call, all_calls
from segvcatch.stacks.owners import library_label, owner
from segvcatch.stacks.wording import base_name, clip

if TYPE_CHECKING:
    from segvcatch.findings.decoding import Instruction

_SENT_CODES = ("SI_USER", "SI_TKILL", "SI_QUEUE", "SI_TIMER", "SI_MESGQ", "SI_ASYNCIO", "SI_SIGIO")
# abort() is within this many frames of the system call that sends its signal.
ABORT_DEPTH = 8
MAX_NAME = 100


class Scene:
    """A view of a dump from its crashing thread. It changes nothing in the dump."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.crash = dump.crash_info
        self.thread = dump.crashed or Thread()
        self.signal = self.crash.signal
        self.code = self.crash.type.partition(" / ")[2]
        self.is_arm = dump.system_info.cpu_arch == "arm64"
        self.found: dict[str, Finding] = {}  # by the rules that have run so far

    def stated(self, *ids: str) -> bool:
        """Whether an earlier rule has given one of these findings as more than a hint."""
        return any(id in self.found and self.found[id].confidence != "hint" for id in ids)

    # What happened

    @property
    def is_fault(self) -> bool:
        """Whether an instruction raised the signal, and nobody sent it."""
        return self.code not in _SENT_CODES

    @property
    def is_memory_fault(self) -> bool:
        return self.is_fault and self.signal in ("SIGSEGV", "SIGBUS")

    @property
    def is_protection_fault(self) -> bool:
        """Whether x86 refused the instruction before it touched memory. The kernel then gives the address as 0."""
        return self.is_memory_fault and self.code == "SI_KERNEL"

    @property
    def is_raised(self) -> bool:
        """Whether the process sent the signal to one of its own threads, as raise() does."""
        sender = self.crash.sender
        return self.code == "SI_TKILL" and (sender is None or sender.pid == self.dump.pid)

    @property
    def is_abort(self) -> bool:
        return self.signal == "SIGABRT" and self.is_raised and not self.is_interrupted

    @cached_property
    def is_interrupted(self) -> bool:
        """Whether the signal came from another thread: this one is visibly doing something other than raising it."""
        top = [call for call in self.calls if not call.inlined][:ABORT_DEPTH]
        runtime = list(takewhile(lambda call: call.role == "runtime", top))
        senders = ("raise", "abort", "kill", "gsignal", "syscall")
        if not self.is_raised or any(word in call.function for call in top[: len(runtime) + 1] for word in senders):
            return False
        return any(call.function for call in runtime)

    @property
    def is_own_doing(self) -> bool:
        """Whether the crashing thread's stack has anything to do with the signal."""
        return self.is_fault or (self.is_raised and not self.is_interrupted)

    @property
    def address(self) -> int | None:
        """The address of a memory fault, where the kernel knows it."""
        return self.crash.address if self.is_memory_fault and not self.is_protection_fault else None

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
    def data_address(self) -> int | None:
        return None if self.is_jump else self.address

    @property
    def access(self) -> str:
        return self.crash.access if self.crash.access in ("read", "write") else "access"

    @property
    def access_phrase(self) -> str:
        """Starts a sentence about an address."""
        return {"read": "Read of", "write": "Write to"}.get(self.access, "Access to")

    @property
    def message(self) -> str:
        return self.crash.assertion or ""

    # The machine's state

    @cached_property
    def registers(self) -> dict[str, int]:
        return dict(next((frame.registers for frame in self.thread.frames if frame.registers), {}))

    @property
    def pc(self) -> int | None:
        return self.natives[0].frame.offset if self.natives else None

    @property
    def stack_pointer(self) -> int | None:
        in_frame = self.natives[0].frame.stack_pointer if self.natives else None
        return self.registers.get("sp" if self.is_arm else "rsp", in_frame)

    @cached_property
    def instruction(self) -> Instruction | None:
        """The instruction at the PC, if its bytes were captured. Decoding loads a large library, so ask late."""
        code, pc = self.crash.code, self.pc
        if code is None or pc is None or not code.address <= pc < code.address + len(code.data):
            return None
        from segvcatch.findings.decoding import decode

        return decode(code.data[pc - code.address :], pc, self.registers, self.is_arm)

    def mapping_name(self, mapping: Mapping) -> str:
        """Words for a mapping that tell a user what it is."""
        if mapping.path in ("[heap]", "[stack]"):
            return "the heap" if mapping.path == "[heap]" else "the main thread's stack"
        if mapping.path:
            return mapping.path + (" (deleted)" if mapping.deleted else "")
        if module := self.dump.module_at(mapping.start):
            return library_label(module)
        threads = (thread for thread in self.dump.threads if thread.stack_start == mapping.start)
        return next((f"the stack of thread {thread.thread_id}" for thread in threads), "anonymous memory")

    # Where it happened

    @cached_property
    def calls(self) -> list[Call]:
        """The crashing stack, innermost first."""
        return all_calls(self.dump, self.thread)

    @cached_property
    def natives(self) -> list[Call]:
        """The native calls inside the innermost Python frame: the code that was at work."""
        return list(takewhile(lambda call: call.frame.is_native, self.calls))

    def native_named(self, *parts: str) -> Call | None:
        """The innermost of `natives` whose name holds one of `parts`."""
        return next((call for call in self.natives if any(part in call.function for part in parts)), None)

    def is_at_work(self, module: Module | None) -> bool:
        return module is not None and any(call.module is module for call in self.natives)

    @cached_property
    def site(self) -> Call | None:
        """The call to hold responsible. The run-time and the interpreter mostly do as a library tells them."""
        return self.responsible(self.natives[1:] if self.is_jump else self.natives)

    def responsible(self, calls: list[Call]) -> Call | None:
        sure = [call for call in calls if not call.frame.is_guess or call is calls[0]]
        libraries = [call for call in sure if call.role == "library" or (call.role == "unknown" and call.function)]
        if libraries and not (calls[0].role == "unknown" and not calls[0].function):
            return libraries[0]
        working = list(takewhile(lambda call: call.role != "bridge", calls))
        if len(working) < len(calls):
            return calls[0]  # called through ctypes or cffi, so the interpreter further out is a bystander
        return next((call for call in calls if call.role not in ("runtime", "ours")), calls[0] if calls else None)

    @cached_property
    def python_caller(self) -> Call | None:
        """The line of the user's code that led here, or failing that the innermost Python line."""
        return _python_caller(self.calls)

    @property
    def where(self) -> str:
        """Such as "in torch 2.13.0, called from model.py:41"."""
        return self.located(self.site)

    def located(self, call: Call | None) -> str:
        place = f"in {owner(self.dump, call.module)}" if call else ""
        if call and call.module is None and call.function:
            place = f"in the generated code of {clip(call.name, MAX_NAME)}"
        if self.python_caller:
            return (
                f"{place}, called from {line_of(self.python_caller)}" if place else f"at {line_of(self.python_caller)}"
            )
        if call and (caller := self._caller_on_another_thread(call)):
            return f"{place}, on a worker thread while {line_of(caller)} was calling it"
        return place

    def _caller_on_another_thread(self, site: Call) -> Call | None:
        """A pool's worker has no Python frames. If just one Python thread is inside the same library, it is that."""
        callers = []
        for thread in self.dump.threads if site.role == "library" else ():
            if any(not frame.is_native for frame in thread.frames):
                calls = all_calls(self.dump, thread)
                if any(call.module is site.module for call in takewhile(lambda call: call.frame.is_native, calls)):
                    callers.append(_python_caller(calls))
        return callers[0] if len(callers) == 1 else None

    def fault_evidence(self) -> list[str]:
        """Names the faulting function and, if another library is held responsible, its call that led there."""
        if not self.natives:
            return []
        top, site = self.natives[0], self.site
        caller = f", called from {describe(site)}" if site and site.module is not top.module else ""
        return [f"The faulting instruction is in {describe(top)}{caller}."]

    @property
    def report_to(self) -> str:
        """Whom to tell, as the object of "report it to"."""
        module = self.site.module if self.site else None
        if self.site and self.site.role in ("runtime", "bridge") and any(c.role == "bridge" for c in self.natives):
            return "whoever wrote that ctypes or cffi call"
        if module and module.package:
            name = "CPython" if module.package.kind == "python" else module.package.name
            return f"{name} ({module.package.url})" if module.package.url else name
        return f"the authors of {module.filename}" if module else "the authors of the code at the top of the stack"

    @property
    def thread_label(self) -> str:
        return thread_label(self.dump, self.thread)


def is_canonical(address: int) -> bool:
    """x86 has 48 bits of address, and the rest must repeat the top one."""
    return address >> 47 in (0, (1 << 17) - 1)


def thread_label(dump: Dump, thread: Thread) -> str:
    if thread.thread_id == dump.pid:
        return "the main thread"
    return f"thread {thread.thread_id}" + (f' "{thread.thread_name}"' if thread.thread_name else "")


def line_of(call: Call) -> str:
    return f"{base_name(call.source.file)}:{call.source.line}"


def describe(call: Call) -> str:
    """Such as "at::sum (libtorch_cpu.so)", with the line where that is known and a warning where the name is not."""
    frame = call.frame
    if not frame.is_native:
        return f"{call.function} ({line_of(call)})"
    if not call.function:
        return f"{frame.module}+{frame.module_offset or 0:#x}" if frame.module else f"{frame.offset or 0:#x}"
    places = [frame.module or "generated code", *([line_of(call)] if call.source.file and call.source.line else [])]
    doubt = ["a guess"] if frame.is_guess or frame.name_doubt else []
    return f"{clip(call.name, MAX_NAME)} ({', '.join(places + doubt)})"


def _python_caller(calls: list[Call]) -> Call | None:
    python = [call for call in calls if not call.frame.is_native and not call.is_importlib]
    return next((call for call in python if call.is_users), python[0] if python else None)
