"""Reads at any offset of what comes only as a stream: a compressed file, or a pipe."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Iterable
from functools import lru_cache

from segvcatch.store.unpacking import ZSTD_MODULE

_PIECE_BYTES = 128 << 10
_PIECES_IN_MEMORY = 256
_ZEROS = bytes(_PIECE_BYTES)


class StreamedFile:
    """It keeps each piece compressed by itself in a temporary file, so it takes about the room of a compressed core.

    The stream is read only as far as is asked for.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), bytearray()
        self._zstd = importlib.import_module(ZSTD_MODULE)
        # /tmp may be in memory.
        self._file = tempfile.TemporaryFile(buffering=0, dir=None if "TMPDIR" in os.environ else _disk_folder())  # noqa: SIM115
        self._ends = [0]  # of each piece in that file. One of zeros takes no room
        self._piece = lru_cache(_PIECES_IN_MEMORY)(self._load_piece)

    def read_at(self, offset: int, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            index, within = divmod(offset + len(data), _PIECE_BYTES)
            if not (part := self._piece(index)[within : within + size - len(data)]):
                break
            data += part
        return bytes(data)

    def _load_piece(self, index: int) -> bytes:
        while len(self._ends) <= index + 1:
            if not self._store_next_piece():
                return b""
        start, end = self._ends[index : index + 2]
        return self._zstd.decompress(os.pread(self._file.fileno(), end - start, start)) if end > start else _ZEROS

    def _store_next_piece(self) -> bool:
        while len(self._rest) < _PIECE_BYTES and (chunk := next(self._chunks, b"")):
            self._rest += chunk
        if not (piece := self._rest[:_PIECE_BYTES]):
            return False
        del self._rest[:_PIECE_BYTES]
        packed = memoryview(b"" if piece == _ZEROS else self._zstd.compress(piece, -1))
        self._ends.append(self._ends[-1] + len(packed))
        try:
            while packed:
                packed = packed[self._file.write(packed) :]
        except OSError as error:
            raise OSError(
                error.errno, f"it cannot be unpacked: {error.strerror}; set TMPDIR to a larger folder"
            ) from None
        return True


def _disk_folder() -> str | None:
    return "/var/tmp" if os.access("/var/tmp", os.W_OK | os.X_OK) else None
