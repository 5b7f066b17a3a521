"""Finds the dumps and journals of folders, files and S3 prefixes."""

from __future__ import annotations

import os
from collections.abc import Iterable

from segvcatch.format.errors import UserError
from segvcatch.format.file_names import READABLE_SUFFIXES, split_journal_path
from segvcatch.jobs.results import Unreadable
from segvcatch.store import bucket
from segvcatch.store.folder import find_dumps


def find(places: Iterable[str]) -> tuple[list[str], list[Unreadable]]:
    """The paths and URLs of the dumps at and below `places`, and the folders that could not be listed."""
    found: list[str] = []
    unreadable: list[Unreadable] = []

    def note(error: OSError) -> None:
        unreadable.append(Unreadable(error.filename, error.strerror or str(error)))

    for place in places:
        if bucket.is_url(place):
            found += _objects(place)
        elif os.path.isdir(place):
            found += find_dumps(place, note, with_cores=True)
        elif os.path.lexists(split_journal_path(place)[0]):
            found.append(place)
        else:
            raise UserError(f"{place}: no such folder or file")
    return list(dict.fromkeys(found)), unreadable


def has_vanished(path: str) -> bool:
    """Whether a file that `find` gave has been removed since."""
    return not (bucket.is_url(path) or os.path.lexists(split_journal_path(path)[0]))


def _objects(url: str) -> list[str]:
    client = bucket.client(bucket.READ_ATTEMPTS, bucket.READ_TIMEOUT_SECONDS)
    from botocore.exceptions import BotoCoreError, ClientError

    name, prefix = bucket.split(url)
    if prefix and not prefix.endswith(("/", *READABLE_SUFFIXES)):
        prefix += "/"  # or job-1 would take in job-10
    try:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
    except (BotoCoreError, ClientError) as error:
        raise UserError(f"{url}: {' '.join(str(error).split())}") from None
    return [f"{bucket.SCHEME}{name}/{key}" for key in keys if key.endswith(READABLE_SUFFIXES)]
