"""The phrases from which findings are built."""

from __future__ import annotations

from segvcatch.diagnosis.blame import Blame
from segvcatch.diagnosis.facts import Facts
from segvcatch.format.model import Dump, Local, Mapping, Thread
from segvcatch.phrases import base_name, clip, listing, short_hashes
from segvcatch.stack.aborts import is_guard_allocator
from segvcatch.stack.block_sites import hunted_block, suspects_of_block
from segvcatch.stack.calls import Call
from segvcatch.stack.names import numba_name, work_name
from segvcatch.stack.owners import library_label, owner

MAX_NAME = 100


class Wording:
    def __init__(self, facts: Facts, blame: Blame) -> None:
        self._dump, self._facts, self._blame = facts.dump, facts, blame

    @property
    def where(self) -> str:
        """Such as "in at::sum (torch 2.13.0, Reduce.cpp:88), called from model.py:41"."""
        return self.located(self._blame.site)

    def located(self, call: Call | None, place: str | None = None) -> str:
        parts = [f"in {place or self.place(call)}"] if call else []
        caller = self._blame.python_caller
        if self._blame.is_in_collector:
            thread = "" if self._facts.thread.thread_id == self._dump.pid else f" on {self.thread_label}"
            parts.append(f"while the garbage collector ran{thread}" + (f" at {line_of(caller)}" if caller else ""))
        elif caller:
            parts.append(f"{'called from' if call else 'at'} {line_of(caller)}")
        elif call and (callers := self._blame.callers_on_other_threads):
            lines = listing(list(dict.fromkeys(map(line_of, callers))), 3, "or")
            parts.append(f"on a worker thread while {lines} was calling it")
        if parts and self._blame.is_in_atexit:
            parts[-1] += " in an atexit function" if caller else ", in an atexit function"
        return ", ".join(parts)

    def place(self, call: Call) -> str:
        """The function and whose it is. A name that may be wrong is left to the stack, which has room to say so."""
        call = self._blame.worth_naming(call)
        whose = owner(self._dump, call.module)
        if not call.function or call.frame.is_guess or call.frame.name_doubt:
            return whose
        if call.generator or not call.module:
            details = [_library_of(call)]
        else:
            # A system library's package and version are in the stack.
            details = [call.module.filename if whose == library_label(call.module) else whose, *_line(call)]
        name = "a parallel loop" if "__numba_parfor_gufunc" in call.name else work_name(call.name)
        return f"{clip(name, MAX_NAME)} ({', '.join(details)})"

    def fault_evidence(self) -> list[str]:
        """Names the faulting function, where the sentence names another."""
        if not self._facts.natives:
            return []
        top, site = self._facts.natives[0], self._blame.site
        if is_guard_allocator(top):
            return ["The buffer was given to a call such as read, write or realloc, where `segvcatch hunt` touched it."]
        caller = f", called from {describe(site)}" if site and site.module is not top.module else ""
        handed = ["The null pointer is one of that function's arguments."] if self._blame.is_null_source_sure else []
        is_said = site is not None and self._blame.worth_naming(site) is top and bool(top.function)
        return handed if is_said else [f"The faulting instruction is in {describe(top)}{caller}.", *handed]

    @property
    def report_to(self) -> str:
        """Whom to tell, as the object of "report it to". Empty if a hunted block's stacks name no library."""
        if hunted_block(self._dump):
            suspects = dict.fromkeys(map(_project, suspects_of_block(self._dump)))
            return listing(list(suspects), last="or")
        if self._blame.is_foreign_function_call:
            return "whoever wrote that ctypes or cffi call"
        project, source = _project(self._blame.site), self._blame.null_source
        if source and source.role == "library" and _project(source) != project:
            return f"{project}, or to {_project(source)} if the null pointer came from there"
        return project

    @property
    def thread_label(self) -> str:
        return thread_label(self._dump, self._facts.thread)

    @property
    def access_phrase(self) -> str:
        """Starts a sentence about an address."""
        return {"read": "Read of", "write": "Write to"}.get(self._facts.access, "Access to")

    def mapping_name(self, mapping: Mapping) -> str:
        """Words for a mapping that tell a user what it is."""
        if mapping.path in ("[heap]", "[stack]"):
            return "the heap" if mapping.path == "[heap]" else "the main thread's stack"
        if mapping.path:
            return mapping.path + (" (deleted)" if mapping.deleted else "")
        if module := self._dump.module_at(mapping.start):
            return library_label(module)
        threads = (thread for thread in self._dump.threads if thread.stack_start == mapping.start)
        return next((f"the stack of thread {thread.thread_id}" for thread in threads), "anonymous memory")


def _project(call: Call | None) -> str:
    if call and call.generator:
        return f"{call.generator.project}, whose {call.generator.name} generated this code"
    if call and (name := numba_name(call.function)):
        return f"whoever wrote {name}, which Numba only compiled"
    module = call.module if call else None
    if module and module.package:
        name = "CPython" if module.package.kind == "python" else module.package.name
        return f"{name} ({module.package.url})" if module.package.url else name
    return f"the authors of {module.filename}" if module else "the authors of the code at the top of the stack"


def thread_label(dump: Dump, thread: Thread) -> str:
    if thread.thread_id == dump.pid:
        return "the main thread"
    return f"thread {thread.thread_id}" + (f' "{thread.thread_name}"' if thread.thread_name else "")


def line_of(call: Call) -> str:
    return f"{short_hashes(base_name(call.source.file))}:{call.source.line}"


def describe(call: Call) -> str:
    """Such as "at::sum (libtorch_cpu.so)", with the line where that is known and a warning where the name is not."""
    frame = call.frame
    if not frame.is_native:
        return f"{call.function} ({line_of(call)})"
    if not call.function:
        return f"{frame.module}+{frame.module_offset or 0:#x}" if frame.module else f"{frame.offset or 0:#x}"
    doubt = ["a guess"] if frame.is_guess or frame.name_doubt else []
    return f"{clip(call.label, MAX_NAME)} ({', '.join([_library_of(call), *_line(call), *doubt])})"


def _library_of(call: Call) -> str:
    if call.generator:
        return f"generated by {call.generator.name}"
    return call.frame.module or ("compiled by Numba" if numba_name(call.function) else "generated code")


def _line(call: Call) -> list[str]:
    return [line_of(call)] if call.source.file and call.source.line else []


def variable_label(variable: Local) -> str:
    """Such as "the tensor `weight` (float32, shape (16, 16))", or "a temporary array (…)"."""
    name = clip(variable.name, MAX_NAME)
    if variable.shape is None:
        return f"`{name}`" if name else f"a temporary {variable.type or 'object'}"
    kind = "tensor" if variable.buffer and variable.buffer.storage_bytes is not None else "array"
    facts = ", ".join(filter(None, [variable.dtype, f"shape {tuple(variable.shape)}"]))
    return f"the {kind} `{name}` ({facts})" if name else f"a temporary {kind} ({facts})"
