"""Debian and Ubuntu packages, by dpkg's database. Running `dpkg -S` takes many times longer."""

from __future__ import annotations

import os
from collections.abc import Iterator

from segvcatch.format.model import Package
from segvcatch.symbols.files import names_in, read_regular
from segvcatch.symbols.locate import usr_aliases
from segvcatch.symbols.packages.listings import MAX_LISTING_BYTES, search_listings

DATABASE = "var/lib/dpkg"
SYSTEM_FOLDERS = ("usr/", "lib", "bin/", "sbin/", "opt/")


def is_root(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, DATABASE, "status"))


def system_files(paths: list[str]) -> list[str]:
    """Those that a system's package may own. Asking about any other means reading every list for nothing."""
    return [path for path in paths if path.startswith(SYSTEM_FOLDERS) and not path.startswith("usr/local/lib/python")]


def owners(root: str, paths: list[str], deadline: float | None) -> Iterator[tuple[str, Package]]:
    if not (paths := system_files(paths)):
        return
    folder = os.path.join(root, DATABASE, "info")
    listings = {name[:-5]: f"{folder}/{name}" for name in names_in(folder) if name.endswith(".list")}
    status = b"\n" + read_regular(os.path.join(root, DATABASE, "status"), MAX_LISTING_BYTES) + b"\n\n"
    for path, listing in search_listings(listings, paths, _search_strings, deadline):
        name = listing.partition(":")[0]  # every architecture of a package has the same version
        yield path, Package(name, _version(status, name), "deb")


def _search_strings(path: str) -> list[bytes]:
    return sorted((b"\n%b\n" % os.fsencode(name) for name in usr_aliases("/" + path)), key=len)


def _version(status: bytes, name: str) -> str | None:
    if (start := status.find(b"\nPackage: %b\n" % os.fsencode(name))) < 0:
        return None
    paragraph = status[start : status.find(b"\n\n", start)]
    return paragraph.partition(b"\nVersion: ")[2].partition(b"\n")[0].decode(errors="replace") or None
