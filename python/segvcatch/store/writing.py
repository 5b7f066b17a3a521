"""Writes a dump so that a reader sees the old file or the new one, never a part."""

from __future__ import annotations

import contextlib
import json
import os
import re

from segvcatch.format import limits
from segvcatch.format.codec import encode
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import HEAD_BYTES, partial_path
from segvcatch.format.model import Dump


def to_json(dump: Dump, indent: int | None = None) -> str:
    """The dump as JSON, in ASCII alone, so that it is safe on any terminal and in any encoding."""
    return json.dumps(encode(dump), indent=indent, separators=(",", ": " if indent else ":"))


def save(dump: Dump, path: str | os.PathLike[str]) -> None:
    """Write `dump` over the file that it was read from. Raises DumpError if no reader would take the result."""
    if dump.event.kind == "hang" and dump.event.resumed is False:
        # The watcher notes in place that progress is back, and may have done so since the dump was read.
        with open(path, "rb", buffering=0) as old:
            _write_within_limits(dump, path)
            dump.event.resumed = re.search(rb'"resumed":\s*true', old.read(HEAD_BYTES)) is not None
        if not dump.event.resumed:
            return
    _write_within_limits(dump, path)


def _write_within_limits(dump: Dump, path: str | os.PathLike[str]) -> None:
    text = to_json(dump) + "\n"
    try:
        if len(text) > limits.MAX_BYTES:
            raise limits.too_large()
        limits.check_counts(text)
    except limits.Unreadable as error:
        raise DumpError(f"{os.fspath(path)} is left as it was, since with the names {error}") from None
    replace_file(path, text.encode())


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Put `data` at `path` in one step, readable by its owner alone."""
    partial = partial_path(os.fspath(path))
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
