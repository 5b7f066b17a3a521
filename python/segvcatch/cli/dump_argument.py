"""The DUMP argument of `symbolize`, `export` and `why`. It imports little, so that a core's worker starts early."""

from __future__ import annotations

import argparse
import os
import re
import sys

from segvcatch import _settings
from segvcatch.format.errors import UserError
from segvcatch.outside.conversion import core_reader
from segvcatch.store import reading
from segvcatch.symbols.options import Options

_SHORTEST_ID = 4


def add_dump_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dump",
        metavar="DUMP",
        nargs="?",
        help="a path, a core file, JOURNAL#ID, an id or its start, or - for standard input (default: the newest)",
    )


def read_chosen_dump(argument: str | None, symbols: Options | None = None) -> tuple[str, bytes]:
    """The name and bytes of the dump that DUMP stands for: of a folder its newest, of a journal its first failure.

    `symbols` says where a core's libraries are.
    """
    read_core = core_reader(symbols or Options())
    if argument == "-":
        if not sys.stdin:
            raise UserError("standard input is closed")
        name = "standard input"
        data = reading.read_stream(sys.stdin.buffer, name, 0, read_core)
    else:
        data = reading.read_bytes(name := _path_of(argument), read_core)
    if name in reading.converted:
        return name, data
    from segvcatch.cli.choosing import dump_in

    return dump_in(name, data)


def _path_of(argument: str | None) -> str:
    is_id = re.fullmatch(f"[0-9a-fA-F]{{{_SHORTEST_ID},32}}", argument or "") and not os.path.lexists(argument or "")
    if argument is not None and not is_id and not os.path.isdir(argument):
        return argument
    from segvcatch.cli.choosing import newest, with_id

    folder = _settings.from_environment()[0].dir
    return with_id(argument.lower(), folder) if argument and is_id else newest(argument or folder)
