"""A folder as a destination, such as a shared file system. It becomes a dump folder like any other."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from segvcatch._settings import Settings
from segvcatch.delivery.destination import Destination, Payload, SendError, content_of, file_name, packed_journal
from segvcatch.format.file_names import JOURNAL_SUFFIX, is_journal, partial_path
from segvcatch.format.model import Dump
from segvcatch.store.reading import is_plain
from segvcatch.store.sharing import make_folders
from segvcatch.store.writing import create_file, remove_file, replace_file

if TYPE_CHECKING:
    from segvcatch.store.journals import Journal

_PREFIX = "file://"


def connect(url: str, settings: Settings) -> Destination:
    folder = unquote(url[len(_PREFIX) :].removeprefix("localhost"), errors="surrogateescape")

    def pack(dump: Dump) -> Payload:
        return Payload(_PREFIX + os.path.join(folder, file_name(dump)), content_of(dump), gzipped=False)

    def pack_journal(journal: Journal, is_running: bool) -> Payload:
        name, content = packed_journal(journal, is_running)
        return Payload(_PREFIX + os.path.join(folder, name), content, gzipped=False)

    @contextlib.contextmanager
    def writing() -> Iterator[None]:
        if not os.path.isabs(folder) or "\0" in folder:
            raise SendError("it must name an absolute path, as file:///shared/dumps does", "destination")
        if os.path.realpath(folder) == os.path.realpath(settings.dir):
            raise SendError("it is the dump folder itself", "destination")
        try:
            make_folders(folder, 0o777)
            yield
        except OSError as error:
            raise SendError(error.strerror or str(error), "destination") from None

    def send(payload: Payload, timeout: float) -> float:
        with writing():
            try:
                replace_file(path := payload.address.removeprefix(_PREFIX), payload.body, for_group=True)
            except FileExistsError:  # the folder lets nothing be replaced, and an earlier attempt has left this
                if is_journal(path):  # of several copies, readers take the latest
                    copy = path.removesuffix(JOURNAL_SUFFIX) + os.urandom(4).hex() + JOURNAL_SUFFIX
                    create_file(copy, payload.body, for_group=True)
                elif not is_plain(Path(path).read_bytes()):
                    raise
        return 0

    def probe(timeout: float) -> str:
        with writing():
            create_file(path := partial_path(os.path.join(folder, ".probe")), b"\n")
        remove_file(path)
        return "it can be written"

    return Destination("file", _PREFIX + folder, pack, send, probe, pack_journal=pack_journal)
