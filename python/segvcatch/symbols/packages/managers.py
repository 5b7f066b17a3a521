"""Asks each package manager's records which of its packages installed a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cache

from segvcatch.format.model import Package
from segvcatch.symbols.packages import conda, deb, rpm, wheel

# Each has `is_root(folder)`, which says whether its records lie there, and `owners(root, paths, deadline)`.
_MANAGERS = (wheel, conda, deb, rpm)


def owners_of(paths: list[str], deadline: float | None) -> Iterator[tuple[str, Package | None]]:
    """Each path with its owner or None, as soon as that is known. The records are those nearest above the file."""
    remaining = dict.fromkeys(paths)
    for manager in _MANAGERS:
        is_root = cache(manager.is_root)
        by_root: dict[str, dict[str, str]] = {}
        for path in remaining:
            if root := _nearest_root(os.path.dirname(path), is_root):
                by_root.setdefault(root, {})[path[len(root) :].replace(os.sep, "/").lstrip("/")] = path
        for root, within in by_root.items():
            for relative, package in manager.owners(root, list(within), deadline):
                if within[relative] in remaining:
                    del remaining[within[relative]]
                    yield within[relative], package
    for path in remaining:
        yield path, None


def _nearest_root(folder: str, is_root: Callable[[str], bool]) -> str | None:
    while folder and not is_root(folder):
        if (parent := os.path.dirname(folder)) == folder:
            return None
        folder = parent
    return folder
