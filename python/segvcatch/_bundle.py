"""Imports the package's modules from the bundle, one file of code that cmake/write_bundle.py compiles with the wheel.

The reporter, the recorder and `symbolize` thus need not search for some 150 modules, compile their regular expressions,
or compile the modules where the installer made no bytecode. A module's code runs only if it was compiled from the same
source for the same Python, as with a checked .pyc file (PEP 552). Any other module is imported as usual.
"""

from __future__ import annotations

import _sre  # type: ignore[import-not-found, unused-ignore]
import marshal
import os
import re
import sys
import zlib
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType

FILE_NAME = "modules.bundle"
HEADER_BYTES = 4  # the size of the index, which the entries follow
PATTERNS = "re"  # the entry that holds the regular expressions
PATTERN_ENGINE = b"%d" % _sre.MAGIC  # stands for that entry's source
_PACKAGE = os.path.dirname(__file__)


def checksum(source: bytes, compiled: bytes) -> int:
    return zlib.crc32(compiled, zlib.crc32(source, zlib.crc32(MAGIC_NUMBER)))


class _Loader(SourceFileLoader):
    compiled: bytes

    def get_code(self, name: str) -> CodeType:
        code: CodeType = marshal.loads(self.compiled)
        return code


class _Bundle:
    def __init__(self) -> None:
        self._path = f"{_PACKAGE}/{FILE_NAME}"
        self._file = os.open(self._path, os.O_RDONLY)
        index = os.read(self._file, int.from_bytes(os.read(self._file, HEADER_BYTES), "little"))
        # For each entry: its source's file and size, then its own offset, size and checksum.
        self._index: dict[str, tuple[str, int, int, int, int]] = marshal.loads(index)
        self._start = HEADER_BYTES + len(index)

    def _compiled(self, name: str, source: bytes) -> bytes | None:
        *_, offset, size, expected = self._index[name]
        compiled = os.pread(self._file, size, self._start + offset)
        return compiled if checksum(source, compiled) == expected else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == PATTERNS or name not in self._index:
            return None
        file_name, size, *_ = self._index[name]
        loader = _Loader(name, f"{_PACKAGE}/{file_name}")
        try:
            source = os.open(loader.path, os.O_RDONLY)
            try:
                compiled = self._compiled(name, os.read(source, size + 1))  # one more, in case it has grown
            finally:
                os.close(source)
        except OSError:
            return None
        if not compiled:
            return None
        loader.compiled = compiled
        spec = ModuleSpec(name, loader, origin=loader.path)
        spec.has_location = True
        spec.cached = self._path  # or importlib works out the path of a .pyc file
        if file_name.endswith("__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(loader.path)]
        return spec

    def load_patterns(self) -> None:
        """`re` has no public way to keep a compiled pattern. Its cache goes by a pattern's text, so none is stale."""
        if compiled := self._compiled(PATTERNS, PATTERN_ENGINE):
            for (pattern, flags), program in marshal.loads(compiled).items():
                vars(re)["_cache"][type(pattern), pattern, flags] = _sre.compile(pattern, *program)


def install() -> None:
    """Use the bundle from now on. One that is missing or damaged only saves no time."""
    with suppress(Exception):
        bundle = _Bundle()
        bundle.load_patterns()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), bundle)
