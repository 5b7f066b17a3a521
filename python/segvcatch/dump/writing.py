"""Writes a dump so that a reader sees the old file or the new one, never a part."""

from __future__ import annotations

import contextlib
import json
import os

from segvcatch.dump.codec import encode
from segvcatch.dump.model import Dump

PARTIAL_SUFFIX = ".part"  # the capture uses it too


def to_json(dump: Dump, indent: int | None = None) -> str:
    """The dump as JSON, in ASCII alone, so that it is safe on any terminal and in any encoding."""
    text = json.dumps(encode(dump), indent=indent, separators=(",", ": " if indent else ":"))
    return text.replace("\x7f", "\\u007f")


def save(dump: Dump, path: str | os.PathLike[str]) -> None:
    replace_file(path, to_json(dump).encode() + b"\n")


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Put `data` at `path` in one step, readable by its owner alone."""
    partial = f"{os.fspath(path)}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
