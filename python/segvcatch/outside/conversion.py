"""Lets the commands take a core file where they take a dump."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import BinaryIO

from segvcatch.format.errors import DumpError
from segvcatch.store.folder import is_core_file
from segvcatch.store.reading import CoreReader, read_bytes
from segvcatch.symbols.options import Options


def core_reader(options: Options) -> CoreReader:
    """`options` say where its libraries are. Nothing is imported unless there is a core."""

    def read(head: bytes, rest: BinaryIO, name: str) -> bytes:
        if sys.platform != "linux":
            raise DumpError(
                f"{name}: a core file is read on Linux, where `segvcatch symbolize --save` makes a dump of it"
            )
        from segvcatch.outside.cores import dump_of_core

        return dump_of_core(options, head, rest, name)

    return read


def convert_cores(paths: Iterable[str], options: Options) -> dict[str, DumpError]:
    """Have each core among `paths` read as a dump from now on. Returns why some of them cannot be."""
    errors = {}
    for path in filter(is_core_file, paths):
        try:
            read_bytes(path, core_reader(options))
        except DumpError as error:
            errors[path] = error
    return errors
