"""Keeps what was read of a large folder's closed journals, so that the next triage reads only the new ones."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from segvcatch.format.digests import digest
from segvcatch.privacy.masking import known_secrets
from segvcatch.symbols import cache

T = TypeVar("T")

_Version = tuple[int, int, int, int]


class ScanCache(Generic[T]):
    """Make it before the journals are read."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._versions = {path: version for path in paths if (version := _version_of(path))}
        self._name = digest(os.path.commonpath(list(map(os.path.abspath, self._versions)) or [os.curdir]))
        # Other code would draw other conclusions, and other secrets would be masked.
        self._heading = digest((_version_of(__file__), known_secrets())).encode()
        self._entries: dict[str, tuple[_Version, T]] = {}
        if (data := cache.load_scan(self._name)).startswith(self._heading):
            with contextlib.suppress(Exception):  # a damaged pickle may raise any
                self._entries = pickle.loads(memoryview(data)[len(self._heading) :])

    def load(self) -> dict[str, T]:
        """By path, for the journals that have not changed."""
        return {path: one for path, (version, one) in self._entries.items() if version == self._versions.get(path)}

    def save(self, results: Mapping[str, T]) -> None:
        """What it held of other journals goes, as those have."""
        entries = {path: (self._versions[path], one) for path, one in results.items() if path in self._versions}
        if entries != self._entries:
            cache.save_scan(self._name, self._heading + pickle.dumps(entries, pickle.HIGHEST_PROTOCOL))


def _version_of(path: str) -> _Version | None:
    """A change of mode counts too, since the file may no longer be for this user."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
