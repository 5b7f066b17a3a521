"""Reaches dumps that are kept in S3, through boto3 and so with its credentials, region and endpoint."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, BinaryIO, cast

from segvcatch.format.errors import DumpError, UserError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

SCHEME = "s3://"
CONNECTIONS = 16
READ_ATTEMPTS, READ_TIMEOUT_SECONDS = 3, 20
# From version 1.36, boto3 adds checksums that many S3-compatible stores refuse. This changes only the default, so the
# user's own choice still counts. Each entry is a key of the config file, a variable, a default and a conversion.
_CHECKSUM_DEFAULTS = {
    name: (name, f"AWS_{name.upper()}", "when_required", None)
    for name in ("request_checksum_calculation", "response_checksum_validation")
}


def is_url(place: str) -> bool:
    return place[: len(SCHEME)].lower() == SCHEME


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url[len(SCHEME) :].partition("/")
    return bucket, key


@contextlib.contextmanager
def open_object(url: str) -> Iterator[tuple[BinaryIO, int]]:
    """Its body and its size. Raises DumpError."""
    s3 = client(READ_ATTEMPTS, READ_TIMEOUT_SECONDS)
    from botocore.exceptions import BotoCoreError, ClientError

    name, key = split(url)
    try:
        answer = s3.get_object(Bucket=name, Key=key)
        with contextlib.closing(answer["Body"]) as body:
            yield cast(BinaryIO, body), answer["ContentLength"]
    except (BotoCoreError, ClientError) as error:
        raise DumpError(f"{url}: {' '.join(str(error).split())}") from None


@cache
def client(attempts: int, timeout: float) -> S3Client:
    """A client that threads may share. Raises UserError if none can be made."""
    try:
        import boto3
        import botocore.session
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise UserError("S3 needs boto3; install it, or segvcatch's `s3` extra") from None
    from urllib.request import getproxies

    from segvcatch.net.urls import proxy_for

    config = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"total_max_attempts": attempts},
        max_pool_connections=CONNECTIONS,
    )
    try:
        session = boto3.Session(botocore_session=botocore.session.Session(_CHECKSUM_DEFAULTS))
        s3 = session.client("s3", config=config)
        if getproxies() and not proxy_for(s3.meta.endpoint_url):  # boto3 does not know no_proxy's ranges
            return session.client("s3", config=config.merge(Config(proxies={})))
        return s3
    except (BotoCoreError, ValueError) as error:
        raise UserError(f"S3 is not set up: {error}") from None
