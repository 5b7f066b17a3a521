"""Reaches dumps that are kept in S3, through boto3 and so with its credentials, region and endpoint."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from segvcatch.dump.errors import UserError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

SCHEME = "s3://"
CONNECTIONS = 16


def is_url(place: str) -> bool:
    return place[: len(SCHEME)].lower() == SCHEME


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url[len(SCHEME) :].partition("/")
    return bucket, key


@cache
def client(attempts: int, silence: float) -> S3Client:
    """A client that threads may share. Raises UserError if none can be made."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise UserError("S3 needs boto3; install it, or segvcatch's `s3` extra") from None
    config = Config(
        connect_timeout=silence,
        read_timeout=silence,
        retries={"total_max_attempts": attempts},
        max_pool_connections=CONNECTIONS,
    )
    try:
        return boto3.Session().client("s3", config=config)
    except (BotoCoreError, ValueError) as error:
        raise UserError(f"S3 is not set up: {error}") from None
