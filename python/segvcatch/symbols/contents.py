"""Tells from a module's file what was compiled into it. Files are read only where that may explain the crash."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress

from segvcatch.format.model import BuiltIn, Dump, Frame, Module
from segvcatch.symbols.elf import Elf, open_elf
from segvcatch.symbols.files import is_local
from segvcatch.symbols.locate import is_file_of
from segvcatch.symbols.read_errors import DAMAGE, OutOfTime, check_time
from segvcatch.symbols.search import Places
from segvcatch.symbols.signatures import Signature, signature_of

MAX_SECTION_BYTES = 64 << 20  # only tables of GPU kernels and of weights are larger
_SYMBOL = struct.Struct("<IBxH16x")  # its name, its binding and type, and its section, which is 0 for an import
_WEAK = 2  # the binding of templates and inline functions, which are meant to be shared
# Every way of using NumPy's C API imports the module that holds this table. NumPy 2 moved it to numpy._core, so code
# that knows only the old place was built before. Cython names the old place in an error message in either case.
_NUMPY_TABLE, _NUMPY_2_PLACE = b"_ARRAY_API", b"numpy._c"
_NUMPY_1_PLACE = rb"numpy\.core\.(_multiarray_umath|multiarray)(?! failed)"


def examine_contents(dump: Dump, places: Places, deadline: float | None) -> None:
    """Set `numpy_abi`, `built_in` and `interposed` of the modules that matter."""
    frames = dump.crashed.native_top if dump.crashed else []
    with suppress(OutOfTime):
        if numpy_2(dump) and dump.crash_info.address is not None:
            for module, elf in _files(_extensions(dump, frames), places, deadline):
                with suppress(*DAMAGE):
                    module.numpy_abi = _numpy_abi(_read(elf, ".rodata"))
        if signature := _crashing_library(frames):
            others = [module for module in dump.modules if not signature.is_own_file(module)]
            for module, elf in _files(others, places, deadline):
                with suppress(*DAMAGE):
                    if (found := _built_in(elf, signature)) and found not in module.built_in:
                        module.built_in.append(found)
        for symbol, caller in _calls_between_packages(dump, frames):
            for module, elf in _files([caller], places, deadline):
                with suppress(*DAMAGE):
                    if symbol not in module.interposed and _binding(elf, symbol.encode()) not in (None, _WEAK):
                        module.interposed.append(symbol)


def numpy_2(dump: Dump) -> Module | None:
    """NumPy's core, if it is that of version 2 or later."""
    return next((module for module in dump.modules if "/numpy/_core/_multiarray_umath." in module.path), None)


def _extensions(dump: Dump, frames: list[Frame]) -> list[Module]:
    modules = {module.base_addr: module for frame in frames if (module := dump.module_at(frame.instruction))}
    return [
        module
        for module in modules.values()
        if not (module.filename.startswith(("lib", "ld-")) and ".cpython-" not in module.filename)
        and not (module.package and module.package.kind == "python")
        and "/numpy/" not in module.path
    ]


def _calls_between_packages(dump: Dump, frames: list[Frame]) -> list[tuple[str, Module]]:
    """Each symbol that a wheel's library called in another wheel's, and its caller."""
    modules = [None if frame.is_guess else dump.module_at(frame.instruction) for frame in frames]
    wheels = [each.package.name if each and each.package and each.package.kind == "wheel" else None for each in modules]
    calls = zip(frames, wheels, wheels[1:], modules[1:])
    found = {
        frame.symbol or frame.function: caller for frame, own, other, caller in calls if own and other and own != other
    }
    return [(symbol, caller) for symbol, caller in found.items() if symbol and caller]


def _crashing_library(frames: list[Frame]) -> Signature | None:
    return next(filter(None, (signature_of(frame.function or "") for frame in frames)), None)


def _files(modules: list[Module], places: Places, deadline: float | None) -> Iterator[tuple[Module, Elf]]:
    for module in modules:
        check_time(deadline)
        for path in filter(is_local, [module.path, *places.files_named(module.filename)]):
            if elf := open_elf(path, deadline):
                with closing(elf), suppress(*DAMAGE):
                    if is_file_of(module, elf) and ".dynstr" in elf.named:
                        yield module, elf
                        break


def _read(elf: Elf, name: str) -> bytes:
    return elf.section(name).read(0, MAX_SECTION_BYTES) if name in elf.named else b""


def _numpy_abi(constants: bytes) -> int | None:
    if _NUMPY_TABLE not in constants:
        return None
    return 2 if _NUMPY_2_PLACE in constants else 1 if re.search(_NUMPY_1_PLACE, constants) else None


def _built_in(elf: Elf, signature: Signature) -> BuiltIn | None:
    exported = _binding(elf, signature.export) is not None
    return BuiltIn(signature.name, exported) if exported or signature.text in _read(elf, ".rodata") else None


def _binding(elf: Elf, name: bytes) -> int | None:
    """None unless the file exports `name`."""
    offset = _read(elf, ".dynstr").find(b"\0" + name + b"\0") + 1
    symbols = _SYMBOL.iter_unpack(_read(elf, ".dynsym")) if offset > 0 else ()
    return next((kind >> 4 for at, kind, section in symbols if at == offset and section), None)
