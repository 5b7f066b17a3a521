"""Reads parts of an ELF section, without loading the rest."""

from __future__ import annotations

import importlib
import struct
import zlib
from bisect import bisect_left, bisect_right
from typing import Any, Callable

from segvcatch.symbols.read_errors import BrokenFile, check_time

Read = Callable[[int, int], bytes]

MAX_STRING_BYTES = 1 << 20  # torch's longest symbol has about 10,000
MAX_EXPANSION = 200  # debug information shrinks about 4 times; a bomb shrinks 1,000 times or more
_STEP_BYTES = 1 << 16
_ZLIB_STATE_BYTES = 40_000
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
    """Decompresses as far as has been asked for, and no further.

    A crash needs a few units from the megabytes of libc's debug information. So of a piece that is only passed over,
    just zlib's state at its start is kept, which is far smaller. zstd's state cannot be copied, so its pieces all stay.
    """

    def __init__(self, packed: Section, start: int, method: int, size: int, deadline: float | None) -> None:
        self._packed, self._position, self._size, self._deadline = packed, start, size, deadline
        self._starts = [0]  # of each piece, and of the next
        self._pieces: dict[int, bytes] = {}
        self._passed: dict[int, tuple[Any, int]] = {}  # a piece's decompressor, and the position of its input
        self._new: Callable[[], Any] = zlib.decompressobj
        self._error: type[Exception] = zlib.error
        if method == _ZSTD:
            from segvcatch.store.unpacking import ZSTD_MODULE

            try:
                zstd = importlib.import_module(ZSTD_MODULE)
                self._new, self._error = zstd.ZstdDecompressor, zstd.ZstdError
            except ImportError:
                raise BrokenFile("it is compressed with zstd, which this Python lacks") from None
        self._decompressor = self._new()

    def read(self, offset: int, size: int) -> bytes:
        while self._starts[-1] < offset + size:
            check_time(self._deadline)
            self._advance(offset)
        indexes = range(bisect_right(self._starts, offset) - 1, bisect_left(self._starts, offset + size))
        return b"".join(
            self._piece(index)[max(offset - self._starts[index], 0) : offset + size - self._starts[index]]
            for index in indexes
        )

    def _advance(self, wanted: int) -> None:
        """Decompress one more piece, on the way to the offset `wanted`."""
        chunk = self._packed.read(self._position, _STEP_BYTES)
        if not chunk:
            raise BrokenFile("a compressed section is cut off")
        index, start = len(self._starts) - 1, self._starts[-1]
        before = self._decompressor.copy() if hasattr(self._decompressor, "copy") else None
        try:
            piece = self._decompressor.decompress(chunk, self._size - start + 1)
        except self._error:
            raise BrokenFile("a compressed section is damaged") from None
        self._starts.append(start + len(piece))
        if before and len(piece) > _ZLIB_STATE_BYTES and self._starts[-1] <= wanted:
            self._passed[index] = before, self._position
        else:
            self._pieces[index] = piece
        self._position += len(chunk)
        if self._decompressor.eof:  # lld compresses a section in parallel, as several frames
            self._position -= len(self._decompressor.unused_data)
            self._decompressor = self._new()

    def _piece(self, index: int) -> bytes:
        if index not in self._pieces:
            decompressor, position = self._passed.pop(index)
            size = self._starts[index + 1] - self._starts[index]
            self._pieces[index] = decompressor.decompress(self._packed.read(position, _STEP_BYTES), size)
        return self._pieces[index]
