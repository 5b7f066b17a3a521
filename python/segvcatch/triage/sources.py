"""Finds and fetches the dumps of folders, files and S3 prefixes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import BinaryIO, cast

from segvcatch.dump import bucket
from segvcatch.dump.errors import DumpError, UserError
from segvcatch.dump.reading import read_bytes, read_stream
from segvcatch.triage.model import Unreadable

_ENDINGS = (".json", ".json.gz")
_S3_ATTEMPTS, _S3_SILENCE_SECONDS = 3, 20


def find(places: Iterable[str]) -> tuple[list[str], list[Unreadable]]:
    """The paths and URLs of the dumps at and below `places`, and the folders that could not be listed."""
    found: list[str] = []
    unreadable: list[Unreadable] = []
    for place in places:
        if bucket.is_url(place):
            found += _objects(place)
        elif os.path.isdir(place):
            found += _files(place, unreadable)
        elif os.path.lexists(place):
            found.append(place)
        else:
            raise UserError(f"{place}: no such folder or file")
    return list(dict.fromkeys(found)), unreadable


def _files(top: str, unreadable: list[Unreadable]) -> Iterator[str]:
    def note(error: OSError) -> None:
        if error.filename == top:
            raise UserError(f"{top}: {error.strerror}")
        unreadable.append(Unreadable(error.filename, error.strerror or str(error)))

    for folder, subfolders, names in os.walk(top, onerror=note):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(_ENDINGS))


def _objects(url: str) -> list[str]:
    client = bucket.client(_S3_ATTEMPTS, _S3_SILENCE_SECONDS)
    from botocore.exceptions import BotoCoreError, ClientError

    name, prefix = bucket.split(url)
    if prefix and not prefix.endswith(("/", *_ENDINGS)):
        prefix += "/"  # or job-1 would take in job-10
    try:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
    except (BotoCoreError, ClientError) as error:
        raise UserError(f"{url}: {' '.join(str(error).split())}") from None
    return [f"{bucket.SCHEME}{name}/{key}" for key in keys if key.endswith(_ENDINGS)]


def fetch(path: str) -> bytes:
    """The bytes of a dump that `find` gave, or raise DumpError."""
    if not bucket.is_url(path):
        return read_bytes(path)
    client = bucket.client(_S3_ATTEMPTS, _S3_SILENCE_SECONDS)
    from botocore.exceptions import BotoCoreError, ClientError

    name, key = bucket.split(path)
    try:
        answer = client.get_object(Bucket=name, Key=key)
        with closing(answer["Body"]) as body:
            return read_stream(cast(BinaryIO, body), path, answer["ContentLength"])
    except (BotoCoreError, ClientError) as error:
        raise DumpError(f"{path}: {error}") from None
