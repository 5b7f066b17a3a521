"""Conda packages, by the records in an environment's `conda-meta`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator

from segvcatch.format.model import Package
from segvcatch.symbols.files import names_in
from segvcatch.symbols.packages.listings import search_listings


def is_root(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "conda-meta"))


def owners(root: str, paths: list[str], deadline: float | None) -> Iterator[tuple[str, Package]]:
    folder = os.path.join(root, "conda-meta")
    # A record's name is NAME-VERSION-BUILD.json.
    names = [name for name in names_in(folder) if name.endswith(".json") and name.count("-") >= 2]
    listings = {name: os.path.join(folder, name) for name in names}
    for path, record in search_listings(listings, paths, lambda path: [json.dumps(path).encode()], deadline):
        name, version, _ = record.rsplit("-", 2)
        yield path, Package(name, version, "conda")
