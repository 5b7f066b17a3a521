"""Searches the lists of files that package managers keep, one list for each package."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Callable

from segvcatch.symbols.files import read_regular
from segvcatch.symbols.limits import check_time

MAX_LISTING_BYTES = 256 << 20
_STEM_LETTERS = 4


def _stem(name: str) -> str:
    return name.lower().removeprefix("lib").lstrip("_")[:_STEM_LETTERS].partition(".")[0]


def search_listings(
    listings: dict[str, str], paths: list[str], spell: Callable[[str], list[bytes]], deadline: float | None
) -> Iterator[tuple[str, str]]:
    """Each of `paths` that is listed, with the name of its package.

    `listings` gives the path of each package's list, and `spell` the ways in which a list may spell a path. There
    may be thousands, so those go first whose names start as a file's or its top folder's does.
    """
    stems = tuple({stem for path in paths for part in (path, os.path.basename(path)) if (stem := _stem(part))})
    wanted: dict[bytes, dict[str, list[bytes]]] = {}  # by folder, as one search for that rules out all its files
    for path in paths:
        wanted.setdefault(spell(path)[0].rpartition(b"/")[0][-24:].partition(b"/")[2], {})[path] = spell(path)
    for name in sorted(listings, key=lambda name: (not _stem(name).startswith(stems), "-dev" in name, len(name))):
        check_time(deadline)
        data = b"\n" + read_regular(listings[name], MAX_LISTING_BYTES)
        for folder, files in list(wanted.items()):
            for path, spellings in list(files.items()) if folder in data else ():
                if any(spelling in data for spelling in spellings):
                    del files[path]
                    yield path, name
            if not files:
                del wanted[folder]
        if not wanted:
            return
