"""An S3 destination: one gzipped object for each dump and each journal."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from segvcatch._settings import Settings
from segvcatch.delivery.destination import (
    Destination,
    Payload,
    SendError,
    content_of,
    file_name,
    packed_journal,
    scope_of_status,
)
from segvcatch.format.errors import UserError
from segvcatch.format.model import Dump
from segvcatch.store import bucket

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from segvcatch.store.journals import Journal

_DIRECTORY_BUCKET_SUFFIX = "--x-s3"


def connect(url: str, settings: Settings) -> Destination:
    def payload(name: str, content: bytes) -> Payload:
        return Payload(f"{url.rstrip('/')}/{name}", content, {"Content-Type": "application/gzip"})

    def pack(dump: Dump) -> Payload:
        return payload(f"{file_name(dump)}.gz", content_of(dump))

    def pack_journal(journal: Journal, is_running: bool) -> Payload:
        return payload(*packed_journal(journal, is_running, ".gz"))

    return Destination("s3", url, pack, _send, partial(_probe, url), pack_journal=pack_journal)


def _send(payload: Payload, timeout: float) -> float:
    name, key = bucket.split(payload.address)
    body = payload.body
    options: dict[str, Any] = {"ContentType": payload.headers["Content-Type"]}
    # A bucket with Object Lock requires a checksum, and all stores know MD5 except AWS's directory buckets.
    if not name.endswith(_DIRECTORY_BUCKET_SUFFIX):
        options["ContentMD5"] = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
    with _client(timeout) as client:
        client.put_object(Bucket=name, Key=key, Body=body, **options)
    return 0


def _probe(url: str, timeout: float) -> str:
    with _client(timeout) as client:
        try:
            client.head_bucket(Bucket=bucket.split(url)[0])
        except client.exceptions.ClientError as error:
            # Uploading needs no right to look at the bucket.
            if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") != 403:
                raise
            return "it answers, but will not show the bucket; only a real failure shows whether it takes a dump"
    return "the bucket exists, and the credentials reach it"


@contextlib.contextmanager
def _client(timeout: float) -> Iterator[S3Client]:
    """Whatever goes wrong with it is raised as SendError."""
    try:
        client = bucket.client(attempts=1, timeout=timeout)
    except UserError as error:
        raise SendError(str(error), "destination") from None
    from botocore import exceptions

    try:
        yield client
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        # S3 answers 400 when it has waited too long for the body.
        timed_out = error.response.get("Error", {}).get("Code") == "RequestTimeout"
        raise SendError(str(error), "transient" if timed_out else scope_of_status(status)) from None
    except exceptions.BotoCoreError as error:
        is_network = isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError))
        is_transient = is_network and not isinstance(error, exceptions.SSLError)
        raise SendError(" ".join(str(error).split()), "transient" if is_transient else "destination") from None
