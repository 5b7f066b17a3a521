"""A folder as a destination, such as a shared file system. It becomes a dump folder like any other."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from urllib.parse import unquote

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, SendError, content_of, file_name
from segvcatch.format.model import Dump
from segvcatch.store.writing import replace_file

_PREFIX = "file://"


def connect(url: str, settings: Settings) -> Destination:
    folder = unquote(url[len(_PREFIX) :].removeprefix("localhost"), errors="surrogateescape")

    def pack(dump: Dump) -> Payload:
        return Payload(_PREFIX + os.path.join(folder, file_name(dump)), content_of(dump), gzipped=False)

    @contextlib.contextmanager
    def writing() -> Iterator[None]:
        if not os.path.isabs(folder) or "\0" in folder:
            raise SendError("it must name an absolute path, as file:///shared/dumps does", "destination")
        if os.path.realpath(folder) == os.path.realpath(settings.dir):
            raise SendError("it is the dump folder itself", "destination")
        try:
            os.makedirs(folder, exist_ok=True)
            yield
        except OSError as error:
            raise SendError(error.strerror or str(error), "destination") from None

    def send(payload: Payload, timeout: float) -> float:
        with writing():
            replace_file(payload.address.removeprefix(_PREFIX), payload.body)
        return 0

    def probe(timeout: float) -> str:
        import tempfile

        with writing(), tempfile.TemporaryFile(dir=folder):
            return "it can be written"

    return Destination("file", _PREFIX + folder, pack, send, probe)
