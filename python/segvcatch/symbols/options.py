"""What a caller may ask of `symbolize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

DEFAULT_CACHE_BYTES = 4_000_000_000


class Options(NamedTuple):
    search: Sequence[str] = ()  # folders, wheels and files that may hold libraries and debug files
    source: Sequence[str] = ()  # the same, for source files
    debuginfod: Sequence[str] = ()  # the servers' URLs
    unwind: bool = False  # unwind every saved stack again, and not only those that need it
    deadline: float | None = None  # a value of time.monotonic(), after which only names are looked up
    cache_bytes: int = DEFAULT_CACHE_BYTES  # the limit on downloaded and unpacked files
    progress: Callable[[int, int | None, str], None] | None = None  # told the bytes done, the total and a label
    warn: Callable[[str], None] | None = None  # told of a server or an archive that fails
