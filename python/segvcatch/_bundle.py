"""The bundle: every module of the package, compiled by the build into one file, from which the reporter imports.

That saves searching for each of some 150 modules while a process waits to die, and compiling them where the installer
made no bytecode. Code from the bundle runs only if this Python would compile the same source, as with a checked
hash-based .pyc file (PEP 552). Any other module is imported as usual.

Run this file to make the bundle again, beside it or at the path given.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER, spec_from_file_location
from types import CodeType

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_SITE = os.path.dirname(_PACKAGE)
PATH = os.path.join(_PACKAGE, "modules.bundle")
_HEADER_BYTES = 4  # the size of the index, which the modules' code follows


def _checksum(source: bytes, code: bytes) -> int:
    return zlib.crc32(code, zlib.crc32(source, zlib.crc32(MAGIC_NUMBER)))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, name: str) -> CodeType:
        code: CodeType = marshal.loads(self._code)
        return code


class _Finder:
    def __init__(self) -> None:
        self._file = open(PATH, "rb")  # noqa: SIM115  # it serves until the process ends
        index = self._file.read(int.from_bytes(self._file.read(_HEADER_BYTES), "little"))
        self._index: dict[str, tuple[str, int, int, int]] = marshal.loads(index)
        self._start = _HEADER_BYTES + len(index)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._index:
            return None
        file_name, offset, size, checksum = self._index[name]
        try:
            with open(source_path := f"{_SITE}/{file_name}", "rb", buffering=0) as source:
                code = os.pread(self._file.fileno(), size, self._start + offset)
                if _checksum(source.read(), code) != checksum:
                    return None
        except OSError:
            return None
        return spec_from_file_location(name, source_path, loader=_Loader(name, source_path, code))


def install() -> None:
    """Import from the bundle from now on, if there is one."""
    try:  # noqa: SIM105
        sys.meta_path.insert(0, _Finder())
    except (OSError, EOFError, ValueError, TypeError):
        pass


def write(path: str) -> None:
    from pathlib import Path

    index, body = {}, bytearray()
    for file in sorted(Path(_PACKAGE).rglob("*.py")):
        # A traceback finds a relative file name on sys.path, wherever the package is installed.
        file_name, source = file.relative_to(_SITE).as_posix(), file.read_bytes()
        code = marshal.dumps(compile(source, file_name, "exec", dont_inherit=True, optimize=0))
        name = file_name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        index[name] = file_name, len(body), len(code), _checksum(source, code)
        body += code
    head = marshal.dumps(index)
    Path(path).write_bytes(len(head).to_bytes(_HEADER_BYTES, "little") + head + body)


if __name__ == "__main__":
    write(sys.argv[1] if sys.argv[1:] else PATH)
