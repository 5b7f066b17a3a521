"""Reads a dump, in whatever form it has been saved or sent."""

from __future__ import annotations

import contextlib
import json
import math
import os
import stat
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, BinaryIO

from segvcatch.format import limits
from segvcatch.format.codec import FieldError, decode, encode
from segvcatch.format.errors import ContentError, DumpError, NotADump
from segvcatch.format.file_names import split_journal_path
from segvcatch.format.limits import OtherKind, Unreadable
from segvcatch.format.model import FORMAT_VERSION, Dump
from segvcatch.format.times import normalize_times
from segvcatch.privacy.dump_masking import mask_dump
from segvcatch.store import bucket

Document = dict[str, Any]
# Makes a dump of a core, given its first bytes, the stream of the rest, and its name.
CoreReader = Callable[[bytes, BinaryIO, str], bytes]

# The dumps that a command has made of cores, by the core's path.
converted: dict[str, bytes] = {}

# In a short text, looking for a run of too many digits is quicker than checking each number.
_SHORT_TEXT = 1 << 20
_DIGITS_AS_ZEROS, _LONG_NUMBER = str.maketrans("123456789", "0" * 9), "0" * (limits.MAX_DIGITS + 1)


class NewerFormat(Unreadable):
    """Nothing is wrong with the dump, which a later release reads."""


def load(path: str | os.PathLike[str]) -> Dump:
    """Read the dump at `path`, or raise DumpError."""
    return parse(read_bytes(path), os.fspath(path))


def parse(data: bytes, name: str) -> Dump:
    """Read a dump from the bytes of a file that error messages call `name`, or raise DumpError."""
    return from_document(read_document(data, name), name)


@contextlib.contextmanager
def as_dump_errors(name: str) -> Iterator[None]:
    """Turns what goes wrong in reading the file `name` into a DumpError."""
    try:
        yield
    except NewerFormat as error:
        raise DumpError(f"{name}: {error}") from None
    except (Unreadable, FieldError) as error:
        raise (NotADump if isinstance(error, OtherKind) else ContentError)(f"{name}: {error}") from None
    except OSError as error:
        raise DumpError(f"{name}: {error.strerror or error}") from None
    except MemoryError:
        raise DumpError(f"{name}: there is not enough memory to read it") from None


def read_bytes(path: str | os.PathLike[str], read_core: CoreReader | None = None) -> bytes:
    """The bytes of a file or of an object in S3, or of the dump that JOURNAL#ID names."""
    name = os.fspath(path)
    if name in converted:
        return converted[name]
    with as_dump_errors(name):
        if "\0" in name:
            raise Unreadable("a path cannot hold a null character")
        journal, dump_id = split_journal_path(name)
        if dump_id:
            from segvcatch.store.journals import read_journal

            return to_bytes(read_journal(journal).find(dump_id), name)
        if bucket.is_url(name):
            with bucket.open_object(name) as (body, size):
                return read_stream(body, name, size, read_core)
        with open_file(name) as file:
            return read_stream(file, name, os.fstat(file.fileno()).st_size, read_core)


def to_bytes(dump: Dump, name: str) -> bytes:
    """A journal's dump, as if it were a file."""
    with as_dump_errors(name):
        _check_depth(document := encode(dump))
        return json.dumps(document).encode()


@contextlib.contextmanager
def open_file(name: str) -> Iterator[BinaryIO]:
    """A pipe is read if someone is writing to it, as with a shell's `<(…)`, and else is empty."""
    nonblocking, mode = getattr(os, "O_NONBLOCK", 0), os.stat(name).st_mode
    if (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and name not in (os.devnull, "/dev/stdin"):
        raise OtherKind("it is a device")
    with open(name, "rb", opener=lambda name, flags: os.open(name, flags | nonblocking)) as file:
        if nonblocking:
            os.set_blocking(file.fileno(), True)
        yield file


def read_stream(stream: BinaryIO, name: str, size: int = 0, read_core: CoreReader | None = None) -> bytes:
    """All of `stream`, within the limit. `size` is how much it holds, if that is known."""
    with as_dump_errors(name):
        chunks: list[bytes] = []
        total = 0
        while chunk := stream.read(1 << 22 if chunks else limits.CORE_HEAD_BYTES if read_core else 1 << 16):
            if read_core and not chunks and not chunk.startswith(b"{"):
                from segvcatch.store.unpacking import starts_core

                if starts_core(chunk):
                    converted[name] = read_core(chunk, stream, name)
                    return converted[name]
            chunks.append(chunk)
            total += len(chunk)
            if max(size, total) > limits.MAX_BYTES or chunks[0].startswith(b"\x7fELF"):
                from segvcatch.store.other_files import binary_kind

                raise binary_kind(chunks[0]) or limits.too_large()
        return b"".join(chunks)


def is_plain(data: bytes) -> bool:
    """Whether `data` is whole JSON with nothing around it, so that rewriting it loses nothing."""
    return _plain_json(data) is not None


def _plain_json(data: bytes) -> Document | None:
    try:
        text = data.decode("utf-8-sig")
        document = parse_json(text) if text.lstrip().startswith("{") else None
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def read_document(data: bytes, name: str, *, check_depth: bool = True) -> Document:
    """The JSON of a dump, with its version checked and its fields not yet, or raise DumpError."""
    with as_dump_errors(name):
        if len(data) > limits.MAX_BYTES:
            raise limits.too_large()
        document = _plain_json(data)
        if document is None or "format_version" not in document:
            from segvcatch.store.salvage import salvage

            document = salvage(data)
        _check_kind(document)
        if check_depth:  # it takes as long as parsing, and matters only to what is written out again
            _check_depth(document)
        return document


def from_document(document: Document, name: str, known: tuple[str, ...] | None = None) -> Dump:
    """`known` is as for `mask_dump`."""
    with as_dump_errors(name):
        dump = decode(Dump, document)
    normalize_times(dump)
    mask_dump(dump, known)
    return dump


def parse_json(text: str) -> object:
    """Like `json.loads`, within the limits."""
    limits.check_counts(text)
    is_safe = len(text) < _SHORT_TEXT and text.isascii() and _LONG_NUMBER not in text.translate(_DIGITS_AS_ZEROS)
    try:
        return _json_decoder(is_safe).decode(text)
    except RecursionError:
        raise limits.too_deep() from None


@cache
def _json_decoder(has_short_numbers: bool) -> json.JSONDecoder:
    return json.JSONDecoder(parse_int=None if has_short_numbers else _integer, parse_float=_finite, parse_constant=str)


def _integer(digits: str) -> int:
    if len(digits) > limits.MAX_DIGITS:
        raise Unreadable(f"it has a number of more than {limits.MAX_DIGITS} digits, the limit for a dump")
    return int(digits)


def _finite(digits: str) -> float | str:
    """JSON has no infinity, so one that we read could not be written again."""
    return number if math.isfinite(number := float(digits)) else digits


def _check_kind(document: Document) -> None:
    if "format_version" not in document:
        raise OtherKind("it is JSON, but has no format_version")
    version = document["format_version"]
    is_newer = type(version) is int and version > FORMAT_VERSION
    if is_newer and not document.keys().isdisjoint(("crash_info", "threads", "pid", "id")):
        raise NewerFormat(
            f"its format_version is {version}, which is newer than this segvcatch reads ({FORMAT_VERSION}); "
            "upgrade with `pip install -U segvcatch`"
        )
    if "crash_info" not in document:
        newer = f"not a segvcatch dump, or one in a newer format (format_version {version}): it has no crash_info"
        raise Unreadable(newer) if is_newer else OtherKind("it has no crash_info")
    if type(version) is int and version < 1:
        raise Unreadable(f"format_version must be 1 or more, not {version}")


def _check_depth(document: Document) -> None:
    level: list[Any] = [document]
    for _ in range(limits.MAX_DEPTH):
        groups = [each.values() if type(each) is dict else each for each in level]
        if not (level := [value for values in groups for value in values if type(value) in (dict, list)]):
            return
    raise limits.too_deep()
