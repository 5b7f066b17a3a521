"""An S3 destination: one gzipped object for each dump."""

from __future__ import annotations

from segvcatch._settings import Settings
from segvcatch.dump import bucket
from segvcatch.dump.errors import UserError
from segvcatch.dump.model import Dump
from segvcatch.upload.destination import Destination, Parcel, SendError, content_of, file_name, scope_of_status


def connect(url: str, settings: Settings) -> Destination:
    def pack(dump: Dump) -> Parcel:
        return Parcel(f"{url.rstrip('/')}/{file_name(dump)}.gz", content_of(dump), {"Content-Type": "application/gzip"})

    return Destination(url, pack, _send)


def _send(parcel: Parcel, silence: float) -> float:
    try:
        client = bucket.client(attempts=1, silence=silence)
    except UserError as error:
        raise SendError(str(error), "destination") from None
    from botocore import exceptions

    name, key = bucket.split(parcel.address)
    try:
        client.put_object(Bucket=name, Key=key, Body=parcel.body, ContentType=parcel.headers["Content-Type"])
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        # S3 answers 400 when it has waited too long for the body.
        timed_out = error.response.get("Error", {}).get("Code") == "RequestTimeout"
        raise SendError(str(error), "passing" if timed_out else scope_of_status(status)) from None
    except exceptions.BotoCoreError as error:
        is_network = isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError))
        is_passing = is_network and not isinstance(error, exceptions.SSLError)
        raise SendError(" ".join(str(error).split()), "passing" if is_passing else "destination") from None
    return 0
