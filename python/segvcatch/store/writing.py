"""Writes a dump so that a reader sees the old file or the new one, never a part."""

from __future__ import annotations

import contextlib
import errno
import json
import os

from segvcatch.format import limits
from segvcatch.format.codec import encode
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import SUFFIX, partial_path, stem_of
from segvcatch.format.model import Dump
from segvcatch.store.sharing import is_colleagues, make_folders, share

_CANNOT_RENAME = (errno.ENOSYS, errno.EOPNOTSUPP)  # as on Mountpoint for S3


def to_json(dump: Dump, indent: int | None = None) -> str:
    """The dump as JSON, in ASCII alone, so that it is safe on any terminal and in any encoding."""
    return json.dumps(encode(dump), indent=indent, separators=(",", ": " if indent else ":"))


def save(dump: Dump, path: str | os.PathLike[str]) -> None:
    """Write `dump` over the file that it was read from. Raises DumpError if no reader would take the result."""
    if is_colleagues(os.fspath(path)):
        raise DumpError(f"{os.fspath(path)} is left as it was, since it is another user's and would become yours")
    text = to_json(dump) + "\n"
    try:
        if len(text) > limits.MAX_BYTES:
            raise limits.too_large()
        limits.check_counts(text)
    except limits.Unreadable as error:
        raise DumpError(f"{os.fspath(path)} is left as it was, since with the names {error}") from None
    replace_file(path, text.encode(), for_group=True)


def save_in(folder: str, dump: Dump) -> str:
    """Write `dump` there under the name that the capture would give it, and return its path. Raises DumpError."""
    path = os.path.join(folder, stem_of(dump.time, dump.job.host or "unknown", dump.pid, dump.id) + SUFFIX)
    try:
        make_folders(folder)
        save(dump, path)
    except OSError as error:
        raise DumpError(f"{path} cannot be written: {error.strerror}") from None
    return path


def replace_file(path: str | os.PathLike[str], data: bytes, *, for_group: bool = False) -> None:
    """Put `data` at `path` in one step. Only its owner can read it, and with `for_group` those who share its folder.

    Where files can be neither renamed nor removed, one that is there stays, and FileExistsError is raised.
    """
    path = os.fspath(path)
    create_file(partial := partial_path(path), data, for_group=for_group)
    try:
        os.replace(partial, path)
    except BaseException as error:
        can_remove = remove_file(partial)
        if getattr(error, "errno", None) not in _CANNOT_RENAME:
            raise
        # A mounted bucket shows a new file only once it is closed. A kill at any step leaves a whole one to be found.
        if not os.path.exists(path):
            return create_file(path, data, for_group=for_group)
        if not can_remove:
            raise FileExistsError(errno.EEXIST, "this folder lets no file be renamed or removed") from None
        stem, suffix = os.path.splitext(path)
        remove_file(copy := f"{stem}.copy{suffix}")
        create_file(copy, data, for_group=for_group)
        os.unlink(path)
        create_file(path, data, for_group=for_group)
        remove_file(copy)


def create_file(path: str, data: bytes, *, for_group: bool = False) -> None:
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        with file:
            if for_group:
                share(file.fileno(), path)
            file.write(data)
    except BaseException:
        remove_file(path)
        raise


def remove_file(path: str) -> bool:
    with contextlib.suppress(OSError):
        os.unlink(path)
        return True
    return False
