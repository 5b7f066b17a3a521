"""A thread's stack as a flat list of calls, and that list without the plumbing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby, takewhile

from segvcatch.format.model import Dump, Frame, Inline, Thread
from segvcatch.known.bindings import BINDING_FUNCTIONS
from segvcatch.known.generators import Generator, generator_of
from segvcatch.known.launchers import LAUNCHERS, SCRIPT_IN_BIN
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.names import display_name
from segvcatch.stack.owners import installed_name, is_users_code, role
from segvcatch.symbols.demangle import readable

# What `python -c` or a console script runs.
_STUB = re.compile(rf"^<string>$|/bin/py\.test$|{SCRIPT_IN_BIN}")
# A language's own small functions, and those that Cython and Python's headers add to each extension.
_LANGUAGE = re.compile(r"<?(std|__gnu_cxx|core|alloc)::|_mm\d*_|__Pyx_|_?Py_X?(INC|DEC)REF$")
# The functions by which the interpreter makes any call. They say nothing about what the program was doing.
_DISPATCH = re.compile(
    r"_?PyEval_(Eval|Vector|Call)|.*(?i:vectorcall|fastcall)|_?PyObject_(Call|MakeTpCall)|_?PyCFunction_|cfunction_"
    r"|(do_)?call_(function|core|method)|function_code|trace_call|slot_|wrap_|wrapper(descr)?_|type_call|_TAIL_CALL_"
    r"|_Py_(Builtin|CallBuiltin)|_PyCall|_?PyRun_|pyrun_|run_(mod|eval)|pymain_|Py_(Run|Bytes)Main|main$|_start$"
    r"|thread_run|t_bootstrap|pythread_wrapper"
)
_LIBRARY_DISPATCH = re.compile(r"_*Pyx_\w*(?i:call)|dynamo_+(custom_eval_frame|eval_custom_code)")
# What the interpreter does of its own accord. It explains why the Python code above it runs at all.
_NOTABLE = re.compile(r"Py_Finalize|_Py_Finalize|gc_collect_main|_?PyGC_Collect|subtype_dealloc|atexit_callfuncs")
_STARTERS = ("runpy", "runpy.py")
_THREAD_STARTERS = ("_bootstrap", "_bootstrap_inner", "run")
# One Python call passes through a dozen interpreter frames at most. A far longer run is a recursion in C.
MAX_PLUMBING_RUN = 64


class Call:
    """A frame, or a call that the compiler inlined into it."""

    __slots__ = ("_dump", "frame", "inlined", "module", "omitted", "role", "source", "stub_of", "weight")

    def __init__(self, dump: Dump, frame: Frame, inline: Inline | None = None, stub_of: str | None = None) -> None:
        self._dump = dump
        self.frame = frame
        self.stub_of = stub_of  # the launcher, if this is only the line that starts it
        self.source: Frame | Inline = inline or frame  # holds the function, the file and the line
        self.inlined = inline is not None
        self.module = dump.module_at(frame.instruction)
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
    def label(self) -> str:
        """`name` as a reader sees it."""
        return readable(self.name) if self.frame.is_native else self.name

    @property
    def is_binding(self) -> bool:
        """Whether this is one of the steps by which pybind11 or its like gets from Python to the bound function."""
        return self.role == "library" and readable(self.function).startswith(BINDING_FUNCTIONS)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the calls that a recursion repeats."""
        if self.function:
            return self.function, self.frame.module, self.source.file, self.source.line
        return (self.frame.offset,)

    @property
    def is_dispatch(self) -> bool:
        """Whether this is one of the steps by which the interpreter, Cython or torch.compile makes any call."""
        return bool((_DISPATCH if self.role == "interpreter" else _LIBRARY_DISPATCH).match(self.function))

    @property
    def is_importlib(self) -> bool:
        file = self.frame.file or ""
        name = "" if self.frame.is_native else installed_name(file) or ""
        return name.startswith(("importlib/_bootstrap", "importlib/__init__", "zipimport"))

    @property
    def launcher(self) -> str | None:
        """Such as "pytest", if this is its Python code."""
        return self.stub_of or _launcher_of(self.frame)

    @property
    def generator(self) -> Generator | None:
        """The tool that wrote this call's library or Python file."""
        return generator_of(self.module.path if self.module else self.frame.file or "")

    @property
    def is_users(self) -> bool:
        return not self.stub_of and is_users_code(self.frame, self._dump)


def all_calls(dump: Dump, thread: Thread) -> list[Call]:
    """Innermost first."""
    stub_of = _stubs(thread.frames)
    return [
        Call(dump, frame, inline, stub_of.get(id(frame)))
        for frame in thread.frames
        for inline in (*frame.inlines, None)
    ]


def without_plumbing(dump: Dump, thread: Thread) -> list[Call]:
    """The calls that tell what the thread was doing, innermost first. The frame at the top always stays."""
    calls = all_calls(dump, thread)
    runs = [list(run) for _, run in groupby(calls, lambda call: call.role)]
    # Where the thread is. Even plumbing matters there, since nothing further in can be at fault.
    here = next((run for run in runs if run[0].role not in ("runtime", "ours", "unknown")), None)
    outermost = next((run for run in reversed(runs) if run[0].role not in ("runtime", "ours", "interpreter")), None)
    starting = outermost is None and here is not None
    # The innermost library's frame stays even if it is a binding's, since the bound function may be inlined into it.
    library = next((call.frame for call in calls if call.role in ("library", "python")), None)
    kept: list[Call] = []
    for run in runs:
        for call in run:
            matters = call.frame is calls[0].frame or _matters(call, run, run is here, starting and run is not runs[0])
            matters = matters and (call.frame is library or not call.is_binding)
            if matters and not (kept and _is_same_call(kept[-1], call)):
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
        return not call.is_dispatch if innermost else bool(_NOTABLE.match(call.function))
    if call.role == "bridge":
        return innermost and not has_trait(call.module, Trait.TRAMPOLINE) and call is run[0]
    if call.role == "runtime":
        return not starting or "exit" in call.function
    return call.role != "ours" and not call.is_dispatch


def _is_same_call(inner: Call, outer: Call) -> bool:
    """Whether both are parts of one call in the source. A recursion's calls have one name too, and are not."""
    if not inner.function or inner.function != outer.function or not inner.frame.is_native:
        return False
    if inner.frame is outer.frame:  # the compiler split the function and inlined a part, or inlined Cython's body
        return inner.role == "interpreter" or _cython_layer(outer) > 0
    return _cython_layer(outer) > _cython_layer(inner)


def _cython_layer(call: Call) -> int:
    """Cython makes up to three C functions of one: the wrapper that parses arguments, the `def` and the `cdef` body."""
    symbol = call.frame.symbol or ""
    return 2 if "__pyx_pw_" in symbol else 1 if "__pyx_pf_" in symbol else 0


def is_language_helper(call: Call) -> bool:
    """Such as `std::vector::operator[]` or an intrinsic."""
    return bool(_LANGUAGE.match(call.name))


def _launcher_of(frame: Frame) -> str | None:
    path = "" if frame.is_native else installed_name(frame.file or "") or ""
    return next((name for name, starts in LAUNCHERS.items() if path.startswith(starts)), None)


def _stubs(frames: Sequence[Frame]) -> dict[int, str]:
    """The outermost Python frames, by `id`, if all they do is call a launcher. The values are its name."""
    python = [frame for frame in reversed(frames) if not frame.is_native]
    outer = list(takewhile(lambda frame: _STUB.search(frame.file or ""), python))
    launcher = _launcher_of(python[len(outer)]) if len(outer) < len(python) else None
    return dict.fromkeys(map(id, outer), launcher) if launcher else {}
