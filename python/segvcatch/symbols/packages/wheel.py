"""Python distributions, by their `.dist-info` folders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache

from segvcatch.format.model import Package
from segvcatch.symbols.files import names_in, read_regular
from segvcatch.symbols.packages.listings import search_listings
from segvcatch.symbols.search import Member

MAX_METADATA_BYTES = 1 << 20
_URL_LABELS = ("issue", "bug", "tracker", "source", "repository", "github", "code", "home")  # the best first


def is_root(folder: str) -> bool:
    names = names_in(folder) if folder != "/" else []
    return any(name.endswith(".dist-info") for name in names)


def owners(root: str, paths: list[str], deadline: float | None) -> Iterator[tuple[str, Package]]:
    @cache
    def package(name: str) -> Package | None:
        kind = "conda" if read_regular(os.path.join(root, name, "INSTALLER"), 16).startswith(b"conda") else "wheel"
        return _from_metadata(read_regular(os.path.join(root, name, "METADATA"), MAX_METADATA_BYTES), kind)

    listings = {name: os.path.join(root, name, "RECORD") for name in names_in(root) if name.endswith(".dist-info")}
    for path, name in search_listings(listings, paths, _search_strings, deadline):
        if owner := package(name):
            yield path, owner


def owner_of_member(member: Member) -> Package | None:
    """The distribution that a wheel's file belongs to, which needs no installing to tell."""
    for info in member.archive.infolist():
        if info.filename.endswith(".dist-info/METADATA") and info.filename.count("/") == 1:
            return _from_metadata(Member(member.archive, info).read(MAX_METADATA_BYTES), "wheel")
    return None


def _search_strings(path: str) -> list[bytes]:
    return [(b'\n"%b",' if "," in path else b"\n%b,") % os.fsencode(path)]


def _from_metadata(data: bytes, kind: str) -> Package | None:
    """The `email` package would parse this too, but importing it takes longer than all the rest."""
    head = data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode(errors="replace")
    fields: dict[str, str] = {}
    urls = {}
    for name, value in re.findall(r"(?mi)^(Name|Version|Home-page|Project-URL):[ \t]*(.*\S)", head):
        fields.setdefault(name.lower(), value)
        label, _, url = value.partition(",") if name.lower() == "project-url" else (name, "", value)
        if url.strip().startswith(("https://", "http://")):
            urls[label.lower()] = url.strip()
    best = next((url for word in _URL_LABELS for label, url in urls.items() if word in label), None)
    return Package(fields["name"], fields.get("version"), kind, best) if "name" in fields else None
