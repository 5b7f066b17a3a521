"""A thread's stack as a flat list of calls, and that list without the plumbing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from segvcatch.dump.model import Dump, Frame, Inline, Module, Thread
from segvcatch.stacks.names import display_name
from segvcatch.stacks.owners import installed_name, role

# The functions by which the interpreter makes any call. They say nothing about what the program was doing.
_DISPATCH = re.compile(
    r"_?PyEval_(Eval|Vector|Call)|.*(?i:vectorcall|fastcall)|_?PyObject_(Call|MakeTpCall)|_?PyCFunction_|cfunction_"
    r"|(do_)?call_(function|core|method)|function_code|trace_call|slot_|wrap_|wrapper(descr)?_|type_call|_TAIL_CALL_"
    r"|_Py_(Builtin|CallBuiltin)|_PyCall|_?PyRun_|pyrun_|run_(mod|eval)|pymain_|Py_(Run|Bytes)Main|main$|_start$"
    r"|thread_run|t_bootstrap|pythread_wrapper"
)
# What the interpreter does of its own accord. It explains why the Python code above it runs at all.
_NOTABLE = re.compile(r"Py_Finalize|_Py_Finalize|gc_collect_main|_?PyGC_Collect|subtype_dealloc|atexit_callfuncs")
_STARTERS = ("runpy", "runpy.py")
_THREAD_STARTERS = ("_bootstrap", "_bootstrap_inner")
# One Python call passes through a dozen interpreter frames at most. A far longer run is a recursion in C.
MAX_PLUMBING_RUN = 64


class Call:
    """A frame, or a call that the compiler inlined into it."""

    __slots__ = ("frame", "inlined", "module", "omitted", "role", "source", "weight")

    def __init__(self, dump: Dump, frame: Frame, inline: Inline | None = None) -> None:
        self.frame = frame
        self.source: Frame | Inline = inline or frame  # holds the function, the file and the line
        self.inlined = inline is not None
        self.module: Module | None = dump.module_at(frame.instruction)
        self.role = role(dump, self.module) if frame.is_native else "python"
        # The frames that this call stands for: its own, and those around it that are hidden or were not recorded.
        self.omitted = 0 if inline else max(frame.omitted_after, 0)
        self.weight = 0 if inline else 1 + self.omitted

    @property
    def function(self) -> str:
        return self.source.function or ""

    @property
    def name(self) -> str:
        """The function without its parameters. Empty if it is unknown."""
        return display_name(self.function) if self.frame.is_native and self.function else self.function

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the calls that a recursion repeats."""
        if self.function:
            return self.function, self.frame.module, self.source.file, self.source.line
        return (self.frame.offset,)

    @property
    def is_importlib(self) -> bool:
        file = self.frame.file or ""
        name = "" if self.frame.is_native else installed_name(file) or ""
        return name.startswith(("importlib/_bootstrap", "importlib/__init__", "zipimport"))

    @property
    def is_users(self) -> bool:
        """Whether this is Python code of the user's own, as opposed to a package's or the standard library's."""
        return not self.frame.is_native and installed_name(self.frame.file or "") is None


def all_calls(dump: Dump, thread: Thread) -> list[Call]:
    """Innermost first."""
    return [Call(dump, frame, inline) for frame in thread.frames for inline in (*frame.inlines, None)]


def without_plumbing(dump: Dump, thread: Thread) -> list[Call]:
    """The calls that tell what the thread was doing, innermost first. The frame at the top always stays."""
    calls = all_calls(dump, thread)
    runs = [list(run) for _, run in groupby(calls, lambda call: call.role)]
    # Where the thread is. Even plumbing matters there, since nothing further in can be at fault.
    here = next((run for run in runs if run[0].role not in ("runtime", "ours", "unknown")), None)
    outermost = next((run for run in reversed(runs) if run[0].role not in ("runtime", "ours", "interpreter")), None)
    starting = outermost is None and here is not None
    kept: list[Call] = []
    for run in runs:
        for call in run:
            if call.frame is calls[0].frame or _matters(call, run, run is here, starting and run is not runs[0]):
                kept.append(call)
            elif kept:
                kept[-1].weight += call.weight
                kept[-1].omitted += call.omitted
        starting = starting or run is outermost
    return kept


def _matters(call: Call, run: Sequence[Call], innermost: bool, starting: bool) -> bool:
    if call.role == "python":
        name = installed_name(call.frame.file or "")
        return not (name in _STARTERS or (name == "threading.py" and call.function in _THREAD_STARTERS))
    if call.role == "interpreter":
        if len(run) > MAX_PLUMBING_RUN:
            return True
        return not _DISPATCH.match(call.function) if innermost else bool(_NOTABLE.match(call.function))
    if call.role == "bridge":
        return innermost and not (call.frame.module or "").startswith("libffi") and call is run[0]
    if call.role == "runtime":
        return not starting or "exit" in call.function
    return call.role != "ours"
