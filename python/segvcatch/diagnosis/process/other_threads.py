"""What the Python threads were doing in the library that crashed, and which of its objects they held."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from segvcatch.diagnosis.inputs.call_inputs import top_folder
from segvcatch.format.model import Dump, Local, Module, Thread
from segvcatch.known.libraries import Trait, has_trait, lookup
from segvcatch.stack.calls import Call, all_calls
from segvcatch.stack.waits import is_blocking

# Whoever waits for these is in the middle of its work: the GIL, and the locks of malloc and stdio.
_BRIEF_WAITS = (
    r"take_gil|drop_gil|PyEval_(Restore|Acquire|Save)Thread|PyGILState_Ensure|_PyThreadState_Attach|lock_wait_private"
)
_HANDLES = ("c_void_p", "LP_", "ctypes.c_void_p", "_cffi_backend._CDataBase")


class Library:
    """The files that make up the innermost library of `calls` for its user.

    Those are the files of its wheel, or else the files outside every wheel that the call went through.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        modules = [call.module for call in calls if call.module and _is_own_work(call)]
        self._wheel = _wheel(modules[0]) if modules else None
        self.modules = [module for module in modules if _wheel(module) == self._wheel]
        self._folders = {folder for module in self.modules if (folder := top_folder(module.path))}
        parts = (part for module in self.modules for part in module.path.split("/")[-2:])
        self._names = {name.partition(".")[0].strip("_") for name in (*self._folders, *parts)}

    def runs(self, call: Call) -> bool:
        if not call.frame.is_native:
            return top_folder(call.frame.file or "") in self._folders
        if call.module is None or not _is_own_work(call):
            return False
        return _wheel(call.module) == self._wheel if self._wheel else any(call.module is m for m in self.modules)

    def owns(self, variable: Local) -> bool:
        """Whether it is an object of one of the library's types, or a pointer that ctypes or cffi passes to it."""
        package, dot, _ = (variable.type or "").partition(".")
        is_handle = (variable.type or "").rpartition(".")[2].startswith(_HANDLES) or variable.type in _HANDLES
        return variable.address is not None and (is_handle or (bool(dot) and package.strip("_") in self._names))


class PythonThread(NamedTuple):
    thread: Thread
    calls: list[Call]  # its whole stack
    natives: list[Call]  # the library's native calls in progress, innermost first
    is_inside: bool  # the library's native or Python code is running
    is_waiting: bool
    objects: dict[int, Local]  # the library's objects that the calls in progress were given, by address

    @property
    def innermost_python(self) -> Call:
        return next(call for call in self.calls if not call.frame.is_native)


def python_threads(dump: Dump, library: Library) -> list[PythonThread]:
    """Each thread that runs Python code, whether it is in the library or not."""
    return [_python_thread(dump, library, thread) for thread in dump.threads if thread.runs_python]


def _python_thread(dump: Dump, library: Library, thread: Thread) -> PythonThread:
    calls = all_calls(dump, thread)
    top = list(takewhile(lambda call: call.frame.is_native, calls))
    python = [call for call in calls if not call.frame.is_native]
    natives, wrappers = list(filter(library.runs, top)), list(takewhile(library.runs, python))
    given = [*python[0].frame.operands, *(each for call in wrappers for each in call.frame.locals if each.argument)]
    objects = {each.address or 0: each for each in given if library.owns(each)}
    return PythonThread(thread, calls, natives, bool(natives or wrappers), _is_waiting(top), objects)


def _wheel(module: Module) -> str | None:
    return module.package.name if module.package and module.package.kind == "wheel" else None


def _is_own_work(call: Call) -> bool:
    """Unrelated libraries share a pool, a BLAS or an allocator."""
    is_shared = lookup(call.module).pool is not None or has_trait(call.module, Trait.ALLOCATOR)
    return call.role == "library" and not call.frame.is_guess and not is_shared


def _is_waiting(natives: Sequence[Call]) -> bool:
    """A thread that waits for its own pool does not count: the pool does its work."""
    top = list(takewhile(lambda call: call.role in ("runtime", "interpreter", "ours"), natives))
    if len(top) < len(natives) and lookup(natives[len(top)].module).pool:
        return False
    is_blocked = any(call.role == "runtime" and is_blocking(call) for call in top)
    return is_blocked and not any(re.search(_BRIEF_WAITS, call.function) for call in top)


def unsafe_module(calls: Sequence[Call]) -> Module | None:
    """The outermost library of `calls` that two threads may not be inside at once."""
    return next((call.module for call in reversed(calls) if has_trait(call.module, Trait.THREAD_UNSAFE)), None)
