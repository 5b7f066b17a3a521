"""The order of the work: first what a report cannot do without, since a deadline may cut the rest short."""

from __future__ import annotations

from contextlib import ExitStack, closing

from segvcatch.format.model import Dump, Frame, Module
from segvcatch.symbols.contents import examine_contents
from segvcatch.symbols.debug_id import debug_id
from segvcatch.symbols.demangle import demangle, demangle_type
from segvcatch.symbols.gpu_core import find_gpu_core
from segvcatch.symbols.locate import Finder
from segvcatch.symbols.native_frames import ModuleFrames
from segvcatch.symbols.options import Options
from segvcatch.symbols.packages import name_packages
from segvcatch.symbols.python_source import quote_python
from segvcatch.symbols.search import Places
from segvcatch.symbols.unwind import unwind_again

MODULES_AT_ONCE = 48  # each keeps a few files open, and a process may have as few as 256


def run_stages(dump: Dump, options: Options) -> None:
    finder = Finder(options)
    with closing(finder.places), closing(Places(options.source, options.warn)) as sources:
        _name_exception(dump)
        for module in dump.modules:
            module.debug_id = module.debug_id or debug_id(module.code_id)
        quote_python(dump, sources, finder.places)
        installers = name_packages(dump, finder.places, options.deadline)
        unwind_again(dump, finder)
        groups = _frames_by_module(dump)
        for start in range(0, len(groups), MODULES_AT_ONCE):
            with ExitStack() as stack:
                batch = [
                    ModuleFrames(stack.enter_context(closing(finder.find(module))), frames)
                    for module, frames in groups[start : start + MODULES_AT_ONCE]
                ]
                for each in batch:
                    each.add_names(options.deadline)
                for each in batch:
                    each.add_lines(options.deadline)
                    each.finish(installers.get(each.library.module.path), sources, finder.places)
        dump.crash_info.gpu_core = dump.crash_info.gpu_core or find_gpu_core(dump)
        examine_contents(dump, finder.places, options.deadline)


def _frames_by_module(dump: Dump) -> list[tuple[Module, list[Frame]]]:
    """The modules of the event's thread first, innermost first. The capture's own names are demangled on the way."""
    groups: dict[int, tuple[Module, list[Frame]]] = {}
    names: dict[str, str] = {}
    for frames in dump.stacks:
        for frame in frames:
            if not frame.is_native:
                continue
            if frame.symbol and not frame.function:
                if frame.symbol not in names:
                    names[frame.symbol] = demangle(frame.symbol, frame.module or "")
                frame.function = names[frame.symbol]
            if module := dump.module_at(frame.instruction):
                groups.setdefault(id(module), (module, []))[1].append(frame)
    return list(groups.values())


def _name_exception(dump: Dump) -> None:
    crash, exception = dump.crash_info, dump.crash_info.exception
    if not exception or not exception.symbol:
        return
    exception.type = demangle_type(exception.symbol)
    message = None if exception.message_is_guess else exception.message
    # A fault in a catch block has an exception too, but it is not the cause. Nor is it that of a failed assert.
    if crash.signal == "SIGABRT" and crash.assertion in (None, "", exception.message, exception.symbol):
        crash.assertion = f"{exception.type}: {message}" if message else exception.type
