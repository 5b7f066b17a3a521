"""One copy of the journal on a file system. Its lock tells readers that the recorder lives."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
from typing import Any, NamedTuple

from segvcatch.format.file_names import partial_path
from segvcatch.format.journal import header_line
from segvcatch.store.sharing import share
from segvcatch.store.writing import remove_file, replace_file


class Contents(NamedTuple):
    """All after the header. Within one generation, chunks are only added."""

    generation: int
    chunks: tuple[bytes, ...]


class JournalFile:
    def __init__(self, path: str, header: dict[str, Any]) -> None:
        self._path, self._header = path, header
        self._stored: Contents | None = None
        self._lock: int | None = None
        self._can_rename = self._can_remove = True

    def store(self, contents: Contents) -> None:
        stored, self._stored = self._stored, None
        if not (
            stored and stored.generation == contents.generation and self._append(contents.chunks[len(stored.chunks) :])
        ):
            self._replace(b"".join(contents.chunks))
        self._stored = contents

    def remove(self) -> None:
        self._stored = None
        self._hold(None)  # NFS keeps a file that is open under another name
        remove_file(self._path)

    def _append(self, chunks: tuple[bytes, ...]) -> bool:
        """Other hosts see what was written only once the file is closed. It is never made anew without its header."""
        try:
            with open(
                self._path, "ab", opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT | os.O_NOFOLLOW)
            ) as file:
                file.write(b"".join(chunks))
        except OSError:
            return False
        return True

    def _replace(self, entries: bytes) -> None:
        if self._can_rename:
            self._rename_into_place(entries)
        if not self._can_remove:  # its first version would stay for good, and pass for a lost host's
            raise OSError(errno.EPERM, "it lets no file be renamed or removed")
        if not self._can_rename:
            replace_file(self._path, header_line({**self._header, "locked": False}) + entries, for_group=True)

    def _rename_into_place(self, entries: bytes) -> None:
        """The new file is locked first, so that a reader never finds the lock free."""
        temporary = partial_path(self._path)
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
        try:
            share(descriptor, temporary)
            is_locked = False
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
            with open(os.dup(descriptor), "wb") as file:
                file.write(header_line({**self._header, "locked": is_locked}) + entries)
            os.replace(temporary, self._path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.close(descriptor)
            is_removed = remove_file(temporary)
            if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):  # as Mountpoint for S3 answers
                raise
            self._can_rename, self._can_remove = False, is_removed
        else:
            self._hold(descriptor)

    def _hold(self, descriptor: int | None) -> None:
        earlier, self._lock = self._lock, descriptor
        if earlier is not None:
            with contextlib.suppress(OSError):
                os.close(earlier)
