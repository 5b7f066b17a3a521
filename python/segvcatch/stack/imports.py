"""Which modules a thread was in the middle of importing."""

from __future__ import annotations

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
    loaded = [module for module in dump.modules if module.load_order is not None and is_extension(module)]
    return max(loaded, key=lambda module: module.load_order or 0, default=None)
