"""The cache under $XDG_CACHE_HOME/segvcatch.

It has results in `records/`, downloaded and unpacked files in `files/`, and what triage has read in `scans/`.

Many processes may share it, so everything appears by a rename. It may be missing, read-only or damaged, and then
it only saves no time.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from segvcatch import __version__
from segvcatch.format.file_names import PARTIAL_SUFFIX
from segvcatch.store.writing import remove_file, replace_file
from segvcatch.symbols.files import names_in, open_regular, read_regular

MAX_RECORD_BYTES = 1 << 20  # every crash reads a record whole, so it must stay small
MAX_RECORDS_BYTES = 64 << 20
_MAX_SCANS_BYTES = 256 << 20
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_ABANDONED_SECONDS = 3600
_CLAIM_SECONDS = 5  # a reporter's whole time, by default; an older claim is that of one that was killed
_POLL_SECONDS = 0.01


class TooLarge(OSError):
    """A file would not fit in the cache."""


def cache_home() -> str | None:
    home = os.environ.get("XDG_CACHE_HOME", "")
    home = home if os.path.isabs(home) else os.path.join(os.path.expanduser("~"), ".cache")
    return home if os.path.isabs(home) else None


def _folder(kind: str) -> str:
    # Nothing can be made or found below the null device.
    return os.path.join(cache_home() or os.devnull, "segvcatch", kind)


def _record_place(key: str) -> tuple[str, bytes]:
    heading = json.dumps([__version__, key]).encode()
    return os.path.join(_folder("records"), f"{zlib.crc32(heading):08x}"), heading


def load_record(key: str) -> dict[str, Any]:
    """What was saved under `key`, or an empty record."""
    path, heading = _record_place(key)
    checksum, _, rest = read_regular(path, MAX_RECORD_BYTES).partition(b"\n")
    if checksum != b"%d" % zlib.crc32(rest) or not rest.startswith(heading + b"\n"):
        return {}
    record: dict[str, Any] = json.loads(rest[len(heading) :])
    return record


def save_record(key: str, record: dict[str, Any]) -> None:
    path, heading = _record_place(key)
    rest = heading + b"\n" + json.dumps(record, separators=(",", ":")).encode()
    with contextlib.suppress(OSError):
        if len(rest) > MAX_RECORD_BYTES - _BLOCK_BYTES:
            os.unlink(path)  # it starts afresh, with the addresses of the next crash
            return
        os.makedirs(_folder("records"), 0o700, exist_ok=True)
        replace_file(path, b"%d\n" % zlib.crc32(rest) + rest)
        if path.endswith("0"):  # listing the folder at every crash would cost more than the record saves
            _trim(_folder("records"), MAX_RECORDS_BYTES)


@contextlib.contextmanager
def updating(key: str, deadline: float | None) -> Iterator[dict[str, Any]]:
    """The record under `key`, for a caller that found something missing there and is about to save it.

    Ranks that crash together all miss the same things, so the first claims the record and the others wait for its
    answer, for half their time at most. Without a deadline, nobody waits. A claim is a file, as NFS may lack locks.
    """
    claim = _record_place(key)[0] + PARTIAL_SUFFIX
    is_ours = False
    with contextlib.suppress(OSError):
        if deadline is not None:
            os.makedirs(_folder("records"), 0o700, exist_ok=True)
            try:
                os.close(os.open(claim, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                is_ours = True
            except FileExistsError:
                _wait_for(claim, (time.monotonic() + deadline) / 2)
    try:
        yield load_record(key)
    finally:
        if is_ours:
            remove_file(claim)


def _wait_for(claim: str, until: float) -> None:
    """Raises FileNotFoundError once the claim is gone."""
    while time.monotonic() < until:
        if abs(time.time() - os.stat(claim).st_mtime) > _CLAIM_SECONDS:
            os.unlink(claim)
        time.sleep(_POLL_SECONDS)


def load_scan(name: str) -> bytes:
    """Nothing unless only this user could have written it, since it is a pickle."""
    with contextlib.suppress(OSError):
        if file := open_regular(os.path.join(_folder("scans"), name)):
            with file:
                status = os.fstat(file.fileno())
                return file.read() if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else b""
    return b""


def save_scan(name: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(folder := _folder("scans"), 0o700, exist_ok=True)
        replace_file(os.path.join(folder, name), data)
        _trim(folder, _MAX_SCANS_BYTES)


def file_path(name: str) -> str:
    return os.path.join(_folder("files"), name)


def open_file(name: str) -> BinaryIO | None:
    """A kept file, which then counts as used just now."""
    path = file_path(name)
    if file := open_regular(path):
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
    return file


def keep_file(name: str, chunks: Iterable[bytes], limit: int) -> BinaryIO:
    """Write a file, and remove those that were used longest ago until all of them fit in `limit`."""
    import tempfile

    folder, partial = _folder("files"), None
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, dir=folder)
        file: BinaryIO = open(descriptor, "w+b")  # noqa: SIM115
    except OSError:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        for chunk in chunks:
            if file.tell() + len(chunk) > limit:
                raise TooLarge(f"it is larger than the cache's limit of {limit:,} bytes")
            file.write(chunk)
        if not partial:
            return file
        file.close()  # Windows cannot rename an open file
        _trim(folder, limit - os.path.getsize(partial))
        os.replace(partial, file_path(name))
        return open(file_path(name), "rb")
    except BaseException:
        file.close()
        if partial:
            remove_file(partial)
        raise


def _trim(folder: str, limit: int) -> None:
    files = []
    for name in names_in(folder):
        with contextlib.suppress(OSError):
            status = os.stat(path := os.path.join(folder, name))
            if not name.endswith(PARTIAL_SUFFIX) or time.time() - status.st_mtime > _ABANDONED_SECONDS:
                files.append((max(status.st_atime, status.st_mtime), max(status.st_size, _BLOCK_BYTES), path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > limit:
            remove_file(path)
