"""Which modules a thread was in the middle of importing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from segvcatch.format.model import Dump, Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.calls import Call
from segvcatch.stack.owners import is_extension, module_name


def import_chain(dump: Dump, calls: Sequence[Call]) -> list[str]:
    """The names of the modules, outermost first. `calls` are innermost first."""
    chain: list[str] = []
    importing = False
    for index, call in reversed(list(enumerate(calls))):
        if call.is_importlib:
            importing = True
        elif importing and call.function == "<module>" and not call.frame.is_native:
            chain.append(module_name(dump, call.frame.file or ""))
            importing = False
        elif importing and (extension := _extension(dump, call, calls[index + 1 :])):
            chain.append(module_name(dump, extension.path))
            importing = False
    return chain


def is_loading_extension(calls: Sequence[Call]) -> bool:
    """Whether the innermost Python frames of `calls` are importlib's, opening or starting an extension module."""
    python = (call for call in calls if not call.frame.is_native)
    first, second = next(python, None), next(python, None)
    return (
        first is not None
        and second is not None
        and first.function == "_call_with_frames_removed"
        and "_bootstrap_external" in (second.frame.file or "")
        and second.function in ("create_module", "exec_module")
    )


def _extension(dump: Dump, call: Call, callers: Sequence[Call]) -> Module | None:
    """The extension module that importlib is loading, if `call` is the first sign of it."""
    if not (call.role == "library" or has_trait(call.module, Trait.LOADER)) or not is_loading_extension(callers):
        return None
    if call.role == "library":
        return call.module
    # The loader runs the constructors of an extension's dependencies first, so it may not be on the stack itself.
    # It is the newest file with an extension's suffix, or a later one without, and the import statement tells which.
    newest = sorted(dump.modules, key=lambda module: module.load_order or 0, reverse=True)
    candidates = newest[: next((index + 1 for index, module in enumerate(newest) if is_extension(module)), None)]
    statement = next((one.frame.source_line for one in callers if one.role == "python" and not one.is_importlib), None)
    words = re.findall(r"\w+", statement or "")
    named = (module for module in candidates if module.filename.partition(".")[0] in words)
    return next(named, candidates[0] if len(candidates) == 1 else None)
