"""Asks each package manager's records which of its packages installed a file."""

from __future__ import annotations

import os
from collections.abc import Iterator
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
            if root := next(filter(is_root, _folders_above(path)), None):
                by_root.setdefault(root, {})[path[len(root) :].replace(os.sep, "/").lstrip("/")] = path
        for root, within in by_root.items():
            for relative, package in manager.owners(root, list(within), deadline):
                if within[relative] in remaining:
                    del remaining[within[relative]]
                    yield within[relative], package
    for path in remaining:
        yield path, None


def _folders_above(path: str) -> Iterator[str]:
    while (folder := os.path.dirname(path)) not in (path, ""):
        yield folder
        path = folder
