"""Reads a dump from a file."""

from __future__ import annotations

import json
import os

from segvcatch.dump.codec import FieldError, decode
from segvcatch.dump.errors import DumpError
from segvcatch.dump.model import Dump


def load(path: str | os.PathLike[str]) -> Dump:
    """Read the dump at `path`, or raise DumpError."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise DumpError(f"{path}: {error.strerror}") from None
    return parse(data, os.fspath(path))


def parse(data: bytes, name: str) -> Dump:
    """Read a dump from the bytes of a file that error messages call `name`, or raise DumpError."""
    if not data.strip():
        raise DumpError(f"{name}: the file is empty")
    try:
        document = json.loads(data)
    except ValueError:
        raise DumpError(f"{name}: not a segvcatch dump: it is not JSON") from None
    if not isinstance(document, dict) or "format_version" not in document or "crash_info" not in document:
        raise DumpError(f"{name}: not a segvcatch dump: it lacks format_version or crash_info")
    try:
        return decode(Dump, document)
    except FieldError as error:
        raise DumpError(f"{name}: {error}") from None
