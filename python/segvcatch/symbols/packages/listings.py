"""Searches the lists of files that package managers keep, one list for each package."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Callable

from segvcatch.symbols.files import read_regular
from segvcatch.symbols.read_errors import check_time

MAX_LISTING_BYTES = 256 << 20
_LETTERS = re.compile(r"(?:lib)?_*([a-z]*)")


def _stem(name: str) -> str:
    """What a file's name and its package's often share: "ssl" for libssl.so.3 and for libssl3."""
    match = _LETTERS.match(name.lower())
    return match[1] if match else ""


def search_listings(
    listings: dict[str, str], paths: list[str], search_strings: Callable[[str], list[bytes]], deadline: float | None
) -> Iterator[tuple[str, str]]:
    """Each of `paths` that is listed, with the name of its package.

    `listings` gives the path of each package's list, and `search_strings` the forms that a path may have in one.
    There may be thousands, so those go first whose names are like a file's or its top folder's.
    """
    stems = {_stem(part) for path in paths for part in (path, os.path.basename(path))}
    # By the end of their folder, as one search for that rules out all the files in it.
    wanted: dict[bytes, dict[str, list[bytes]]] = {}
    for path in paths:
        spellings = search_strings(path)
        wanted.setdefault(spellings[0].rpartition(b"/")[0].partition(b"/")[2], {})[path] = spellings
    for name in sorted(
        listings, key=lambda name: ("-dev" in name, _stem(name) not in stems, "lib" not in name, len(name))
    ):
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
