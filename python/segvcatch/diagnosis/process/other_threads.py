"""What the other Python threads were doing in the library that crashed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from segvcatch.format.model import Dump, Module, Thread
from segvcatch.known.libraries import Trait, has_trait, lookup
from segvcatch.stack.calls import Call, all_calls
from segvcatch.stack.helpers import is_waiting
from segvcatch.stack.owners import installed_name

# Whoever waits for these is in the middle of its work: the GIL, and the locks of malloc and stdio.
_PASSING = (
    r"take_gil|drop_gil|PyEval_(Restore|Acquire|Save)Thread|PyGILState_Ensure|_PyThreadState_Attach|lock_wait_private"
)


class Visitor(NamedTuple):
    thread: Thread
    calls: list[Call]  # its whole stack
    inside: list[Call]  # the library's native calls in progress, innermost first; empty in its Python code
    state: Literal["working", "waiting"]


class Family:
    """The files that make up the innermost library of `calls` for its user.

    Those are the files of its wheel, or else the files outside every wheel that the call went through.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        modules = [call.module for call in calls if call.module and _is_own_work(call)]
        self._wheel = _wheel(modules[0]) if modules else None
        self.modules = [module for module in modules if _wheel(module) == self._wheel]
        self._folders = {folder for module in self.modules if (folder := top_folder(module.path))}

    def holds(self, call: Call) -> bool:
        if not call.frame.is_native:
            return top_folder(call.frame.file or "") in self._folders
        if call.module is None or not _is_own_work(call):
            return False
        return _wheel(call.module) == self._wheel if self._wheel else any(call.module is m for m in self.modules)


def _wheel(module: Module) -> str | None:
    return module.package.name if module.package and module.package.kind == "wheel" else None


def top_folder(path: str) -> str | None:
    """The package that an installed file is in, by the name that imports it."""
    folder, slash, _ = (installed_name(path) or "").partition("/")
    return folder.removesuffix(".libs") if slash else None


def python_threads(dump: Dump, family: Family) -> Iterator[Visitor]:
    """Each thread that runs Python code, whether it is in the library or not."""
    for thread in dump.threads:
        if thread.runs_python:
            calls = all_calls(dump, thread)
            natives = list(takewhile(lambda call: call.frame.is_native, calls))
            state: Literal["working", "waiting"] = "waiting" if _waits(natives) else "working"
            yield Visitor(thread, calls, list(filter(family.holds, natives)), state)


def _is_own_work(call: Call) -> bool:
    """Unrelated libraries share a pool, a BLAS or an allocator."""
    is_shared = lookup(call.module).pool is not None or has_trait(call.module, Trait.ALLOCATOR)
    return call.role == "library" and not call.frame.is_guess and not is_shared


def _waits(natives: Sequence[Call]) -> bool:
    """A thread that waits for its own pool does not count: the pool does its work."""
    top = list(takewhile(lambda call: call.role in ("runtime", "interpreter", "ours"), natives))
    if len(top) < len(natives) and lookup(natives[len(top)].module).pool:
        return False
    is_blocked = any(call.role == "runtime" and is_waiting(call) for call in top)
    return is_blocked and not any(re.search(_PASSING, call.function) for call in top)


def unsafe_module(calls: Sequence[Call]) -> Module | None:
    """The outermost library of `calls` that two threads may not be inside at once."""
    return next((call.module for call in reversed(calls) if has_trait(call.module, Trait.THREAD_UNSAFE)), None)
