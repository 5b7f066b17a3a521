"""Takes a dump out of compressed files and archives, and refuses a decompression bomb."""

from __future__ import annotations

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from typing import IO, Any, Callable

from segvcatch.format import limits
from segvcatch.format.file_names import JOURNAL_SUFFIX
from segvcatch.format.limits import Unreadable
from segvcatch.store.other_files import binary_kind, is_core

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
MAX_LAYERS = 4  # a gzipped dump in a .tar.gz in a .zip
_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": ZSTD_MODULE}
_CHUNK_BYTES = 1 << 20
_MAX_MEMBERS = 10_000

Opener = Callable[[], IO[bytes]]


def unpack(data: bytes) -> bytes:
    """The innermost contents of `data`. A compressed stream that is cut off gives what it holds."""
    for _ in range(MAX_LAYERS + 1):
        if error := binary_kind(data[:64]):
            raise error
        try:
            if not (opener := _opener(data)):
                return data
            data = _read_all(opener)
        except (Unreadable, MemoryError):
            raise
        except Exception as error:  # each format has errors of its own
            raise Unreadable(f"it is compressed or archived, and cannot be unpacked: {error}") from None
    raise Unreadable(f"it is packed in more than {MAX_LAYERS} layers, the limit for a dump")


def starts_core(head: bytes) -> bool:
    """Whether a file that starts so is a core, plain or compressed."""
    with contextlib.suppress(Unreadable):
        return is_core(next(unpacked_chunks(head, io.BytesIO()), b""))
    return False


def unpacked_chunks(head: bytes, rest: IO[bytes]) -> Iterator[bytes]:
    """What a file holds, compressed or not, of which `head` has been read already. It may be of any size."""
    stream = io.BufferedReader(_Rejoined(head, rest))
    try:
        yield from _chunks(lambda: _decompress(head, stream))
    except MemoryError:
        raise
    except Exception as error:  # each format has errors of its own
        raise Unreadable(f"it is compressed, and cannot be unpacked: {error}") from None


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _decompress(head: bytes, stream: IO[bytes]) -> IO[bytes]:
    name = next((name for magic, name in _MODULES.items() if head.startswith(magic)), None)
    return importlib.import_module(name).open(stream) if name else stream


def _opener(data: bytes) -> Opener | None:
    if data.startswith(tuple(_MODULES)):
        return lambda: _decompress(data, io.BytesIO(data))
    if data.startswith(b"PK\x03\x04"):
        import zipfile

        archive = zipfile.ZipFile(io.BytesIO(data))
        member = archive.getinfo(_only_dump([name for name in archive.namelist() if not name.endswith("/")]))
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile puts no bound on how much the other methods unpack in one step.
            raise Unreadable("it is a zip file with an unusual compression method; unpack it first")
        return lambda: archive.open(member)
    if data[257:262] == b"ustar":
        import tarfile
        from itertools import islice

        tar = tarfile.TarFile(fileobj=io.BytesIO(data))
        name = _only_dump([each.name for each in islice(tar, _MAX_MEMBERS) if each.isfile()])
        return lambda: tar.extractfile(name) or io.BytesIO()
    return None


def _only_dump(names: list[str]) -> str:
    names = [name for name in names if not name.rpartition("/")[2].startswith(".")]  # macOS adds such files
    names = [name for name in names if ".json" in name or JOURNAL_SUFFIX in name] or names
    if len(names) != 1:
        advice = "; unpack it, and name one or run `segvcatch triage` on the folder" if names else ""
        raise Unreadable(f"it is an archive of {len(names)} files, not of one dump{advice}")
    return names[0]


def _read_all(opener: Opener) -> bytes:
    # The first pass keeps nothing, so a bomb is refused before it takes any memory.
    size = 0
    for chunk in _chunks(opener):
        if not size and (error := binary_kind(chunk[:64])):
            raise error
        size += len(chunk)
        if size > limits.MAX_BYTES:
            raise limits.too_large(" when unpacked")
    if not size:
        raise Unreadable("it is compressed or archived, and what it holds is empty or cut off")
    return b"".join(_chunks(opener))


def _chunks(opener: Opener) -> Iterator[bytes]:
    with opener() as stream, contextlib.suppress(EOFError):
        while chunk := getattr(stream, "read1", stream.read)(_CHUNK_BYTES):
            yield chunk
