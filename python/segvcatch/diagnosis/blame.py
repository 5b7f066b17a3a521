"""Which native call and which Python line to hold responsible."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from segvcatch.diagnosis.facts import NULL_ZONE, Facts
from segvcatch.diagnosis.fault.null_argument import is_null_argument
from segvcatch.known.libraries import Trait, has_trait, lookup
from segvcatch.stack.aborts import failing_calls, is_guard_allocator
from segvcatch.stack.block_sites import is_collector, is_glue
from segvcatch.stack.callers import possible_callers
from segvcatch.stack.calls import Call, all_calls, is_language_helper

# A null pointer that is used this few calls into a library may well have come from outside it.
MAX_DEPTH_OF_ARGUMENT = 3
_RUNS_ATEXIT = ("atexit_callfuncs", "atexit_run_exitfuncs", "_PyAtExit_Call", "call_py_exitfuncs")
_FINALIZES = ("Py_Finalize", "Py_FinalizeEx", "_Py_Finalize", "Py_Exit")


class Blame:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    @cached_property
    def site(self) -> Call | None:
        """The native call to hold responsible: the one that decided to abort, made a bad jump or passed a null."""
        if self.null_source and self.is_null_source_sure and self.null_source.role == "library":
            return self.null_source
        natives, failing = self._facts.natives, self._failing
        if not failing:
            return responsible(natives[1:] if self._facts.is_jump else natives)
        # Where Python itself called the function that aborts, that function is all there is to name.
        rest = natives[len(failing) :]
        is_entry = failing[-1].role == "library" and bool(rest) and rest[0].role == "interpreter"
        if not rest or is_entry or rest[0].is_dispatch or rest[0].role == "bridge":
            return None if is_guard_allocator(failing[-1]) else failing[-1]
        return responsible(rest)

    @cached_property
    def _failing(self) -> list[Call]:
        return failing_calls(self._facts.dump, self._facts.natives)

    def worth_naming(self, call: Call) -> Call:
        """`call`, or its nearest caller in the same library if it is only a helper of the language or a generator.

        A helper that decides to abort stays, unless it is inlined: `std::use_facet` or `rust_oom` is the reason.
        """
        natives = self._facts.natives
        if call in self._failing and self.site:
            call = self.site
        outward = natives[natives.index(call) :] if call in natives else []
        for caller in takewhile(lambda caller: caller.module is call.module and caller.function, outward):
            is_helper = is_language_helper(caller) or is_glue(caller) or (caller.inlined and caller.generator)
            if not is_helper or (self._facts.is_abort and not caller.inlined):
                return caller
        return call

    @cached_property
    def null_source(self) -> Call | None:
        """The call into the crashing library, unless the facts rule out that it passed the null pointer."""
        facts = self._facts
        if facts.data_address is None or facts.data_address >= NULL_ZONE or not self._crashing_library:
            return None
        inside = self._crashing_library
        caller = next(iter(facts.natives[len(inside) :]), None)
        if caller is None or caller.frame.is_guess or caller.role not in ("library", "bridge"):
            return None
        if lookup(caller.module).pool:
            return None  # it only runs the library's own work
        depth = sum(not call.inlined for call in inside)
        return caller if depth <= MAX_DEPTH_OF_ARGUMENT and self._is_null_argument is not False else None

    @property
    def is_null_source_sure(self) -> bool:
        """Whether the null is an argument of the faulting function, which was called from outside its library."""
        is_entry = sum(not call.inlined for call in self._crashing_library) == 1
        return bool(is_entry and self.null_source and self._is_null_argument)

    @cached_property
    def _crashing_library(self) -> list[Call]:
        natives = self._facts.natives
        return list(takewhile(lambda call: call.role == "library" and call.module is natives[0].module, natives))

    @cached_property
    def _is_null_argument(self) -> bool | None:
        return is_null_argument(self._facts)

    @cached_property
    def python_caller(self) -> Call | None:
        return python_caller(self._facts.calls)

    @cached_property
    def callers_on_other_threads(self) -> list[Call]:
        """Where a library's own thread crashed, the Python line of each thread that may have called in."""
        dump = self._facts.dump
        return [call for thread in possible_callers(dump) if (call := python_caller(all_calls(dump, thread)))]

    @property
    def is_foreign_function_call(self) -> bool:
        """Whether native code crashed on what it was handed through ctypes or cffi."""
        if self.null_source and self.is_null_source_sure and self.null_source.role == "bridge":
            return True
        in_runtime = self.site is not None and self.site.role in ("runtime", "bridge")
        return in_runtime and any(call.role == "bridge" for call in self._facts.natives)

    @cached_property
    def is_in_collector(self) -> bool:
        """Whether the garbage collector made the call, so that the Python line under it only happened to be running."""
        return any(is_collector(call) and not call.frame.is_guess for call in self._facts.calls)

    @cached_property
    def callback_caller(self) -> Call | None:
        """The call of a ctypes or cffi callback, if the crash is on the way in, or in the interpreter as it runs it.

        Sound Python code does not crash the interpreter, so either way the callback's own objects are bad.
        """
        calls = [call for call in self._facts.calls if not call.frame.is_guess]
        running = list(takewhile(lambda call: call.role == "interpreter", calls))
        if len(running) < len(calls) and calls[len(running)].role == "python":
            calls = calls[len(running) + 1 :]
        inside = list(takewhile(lambda call: call.role in ("interpreter", "bridge", "runtime"), calls))
        # On the way out of Python, libffi is called by ctypes or cffi. On the way in, a library calls it.
        for call, caller in zip(inside, calls[1:]):
            is_libffi = has_trait(call.module, Trait.TRAMPOLINE) or call.function.startswith("ffi_closure")
            if is_libffi and caller.role != "bridge":
                return caller
        return None

    @property
    def is_in_atexit(self) -> bool:
        """Whether a function that was registered with Python's `atexit` is running on this thread."""
        calls = self._facts.calls
        interpreter = [call for call in calls if call.role == "interpreter" and not call.frame.is_guess]
        if any(call.function.startswith(_RUNS_ATEXIT) for call in interpreter):
            return True
        # A stripped Python names only the call that finalizes. Until that marks the interpreter as finalizing, it
        # runs two things: threading's wait for the other threads, and the atexit functions.
        finalize = next((call for call in interpreter if call.function in _FINALIZES), None)
        if finalize is None or self._facts.dump.python.state != "running":
            return False
        inside = [call for call in calls[: calls.index(finalize)] if call.role not in ("interpreter", "runtime")]
        return bool(inside) and inside[-1].function != "_shutdown"


def responsible(calls: Sequence[Call]) -> Call | None:
    """The innermost library's call: the run-time and the interpreter mostly do as a library tells them."""
    sure = [call for call in calls if not call.frame.is_guess or call is calls[0]]
    libraries = [call for call in sure if call.role == "library" or (call.role == "unknown" and call.function)]
    if libraries and not (calls[0].role == "unknown" and not calls[0].function):
        return libraries[0]
    working = list(takewhile(lambda call: call.role != "bridge", calls))
    if len(working) < len(calls):
        return calls[0]  # called through ctypes or cffi, so the interpreter further out is not at fault
    return next((call for call in calls if call.role not in ("runtime", "ours")), calls[0] if calls else None)


def python_caller(calls: Sequence[Call]) -> Call | None:
    """The line of the user's code that led here, or failing that the innermost line that somebody wrote."""
    python = [call for call in calls if not call.frame.is_native and not call.is_importlib]
    return min(python, key=lambda call: (not call.is_users, call.generator is not None), default=None)
