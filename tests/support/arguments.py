"""Crashing through tests/programs/symbols/arguments.cpp, and reading the arguments of native frames."""

from segvcatch.symbols.demangle import short_name
from support.building import PROGRAMS, build_library
from support.crashing import crash_script

VALUES = {"SEGVCATCH_LOCALS": "values"}


def build(folder, *flags, **options):
    return build_library(PROGRAMS / "symbols" / "arguments.cpp", folder / "libarguments.so", *flags, **options)


def crash_with_values(library, folder, code, env=None, **options):
    source = f"import ctypes\nlib = ctypes.CDLL({str(library)!r})\n{code}\n"
    return crash_script(folder, source, env={**VALUES, **(env or {})}, **options)


def native_calls(dump):
    return [call for frame in dump.event_thread.frames if frame.is_native for call in (*frame.inlines, frame)]


def arguments(dump, function):
    """Those of the innermost call of `function`, by name."""
    call = next(call for call in native_calls(dump) if short_name(call.function or "") == function)
    return {local.name: local for local in call.locals}


def values(dump, function):
    return {name: local.value for name, local in arguments(dump, function).items()}
