"""Reads parts of an ELF section, without loading the rest."""

from __future__ import annotations

import importlib
import struct
import zlib
from typing import Any, Callable

from segvcatch.symbols.limits import BrokenFile, check_time

Read = Callable[[int, int], bytes]

MAX_STRING_BYTES = 1 << 20  # torch's longest symbol has about 10,000
MAX_EXPANSION = 200  # debug information shrinks about 4 times; a bomb shrinks 1,000 times or more
_STEP_BYTES = 1 << 16
_ZLIB, _ZSTD = 1, 2


class Section:
    """`size` bytes, which `read(offset, size)` fetches."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self.size = read, size

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at the section's end."""
        if not 0 <= offset <= self.size or size < 0:
            raise BrokenFile("an offset lies outside its section")
        return self._read(offset, min(size, self.size - offset))

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def string(self, offset: int) -> str:
        for size in (256, 16384, MAX_STRING_BYTES):
            text, end, _ = self.read(offset, size).partition(b"\0")
            if end:
                return text.decode(errors="surrogateescape")
        raise BrokenFile("a string has no end")


EMPTY = Section(lambda offset, size: b"", 0)


def decompressed(packed: Section, deadline: float | None) -> Section:
    """The contents of a section that has the flag SHF_COMPRESSED, or of an older `.zdebug_*` one."""
    header = packed.read(0, 24)
    if header.startswith(b"ZLIB"):
        method, size, start = _ZLIB, int.from_bytes(header[4:12], "big"), 12
    else:
        method, size, start = *struct.unpack("<I4xQ8x", header), 24
    if size > max(packed.size * MAX_EXPANSION, 1 << 24):
        raise BrokenFile("a compressed section claims to be far too large")
    if method not in (_ZLIB, _ZSTD):
        raise BrokenFile("a section is compressed in an unknown way")
    return Section(_Stream(packed, start, method, size, deadline).read, size)


class _Stream:
    """Decompresses as far as has been asked for, and no further."""

    def __init__(self, packed: Section, start: int, method: int, size: int, deadline: float | None) -> None:
        self._packed, self._position, self._size, self._deadline = packed, start, size, deadline
        self._data = bytearray()
        self._new: Callable[[], Any] = zlib.decompressobj
        self._error: type[Exception] = zlib.error
        if method == _ZSTD:
            from segvcatch.dump.unpacking import ZSTD_MODULE

            try:
                zstd = importlib.import_module(ZSTD_MODULE)
                self._new, self._error = zstd.ZstdDecompressor, zstd.ZstdError
            except ImportError:
                raise BrokenFile("it is compressed with zstd, which this Python lacks") from None
        self._decompressor = self._new()

    def read(self, offset: int, size: int) -> bytes:
        while len(self._data) < offset + size:
            check_time(self._deadline)
            chunk = self._packed.read(self._position, _STEP_BYTES)
            if not chunk:
                raise BrokenFile("a compressed section is cut off")
            try:
                self._data += self._decompressor.decompress(chunk, self._size - len(self._data) + 1)
            except self._error:
                raise BrokenFile("a compressed section is damaged") from None
            self._position += len(chunk)
            if self._decompressor.eof:  # lld compresses a section in parallel, as several frames
                self._position -= len(self._decompressor.unused_data)
                self._decompressor = self._new()
        return bytes(self._data[offset : offset + size])
