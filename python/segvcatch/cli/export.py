"""Write a dump as a binary minidump, for lldb, minidump-stackwalk and services that take minidumps.

It holds every thread's registers, the stacks that the dump saved, and the modules with their build ids.
The format has no place for Python frames.

examples:
  segvcatch export --minidump dump.json             writes dump.dmp in the current folder
  segvcatch export --minidump dump.json -o x.dmp    and then: lldb --core x.dmp
"""

from __future__ import annotations

import argparse
import os
import sys

from segvcatch.cli.dump_argument import add_dump_argument, read_chosen_dump
from segvcatch.format.errors import UserError
from segvcatch.format.file_names import SUFFIX, split_journal_path
from segvcatch.format.printable import printable
from segvcatch.report.minidump import minidump
from segvcatch.store.reading import parse
from segvcatch.store.writing import replace_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_argument(parser)
    parser.add_argument("--minidump", action="store_true", required=True, help="the format to write")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write it, or - for standard output (default: the dump's name with .dmp, in the current folder)",
    )


def run(options: argparse.Namespace) -> int:
    name, data = read_chosen_dump(options.dump)
    dump = parse(data, name)
    if dump.event.kind in ("killed", "exited", "running"):
        raise UserError(f"{name}: it holds only Python frames, for which a minidump has no place")
    if split_journal_path(name)[1]:
        raise UserError(f"{name}: a journal holds no stack memory, which a minidump needs; name the dump's own file")
    if "memory" in dump.withheld:
        raise UserError(
            f"{name}: this copy was sent without the memory that a minidump needs; "
            "use the original, or set SEGVCATCH_UPLOAD_MEMORY=1"
        )
    try:
        exported = minidump(dump)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    stem = "crash" if options.dump == "-" else os.path.basename(name).removesuffix(".gz").removesuffix(SUFFIX)
    output = options.output or f"{stem}.dmp"
    if output == "-":
        if sys.stdout.isatty():
            raise UserError("a minidump is binary, so it is not written to a terminal; redirect it, or name a file")
        sys.stdout.buffer.write(exported)
        return 0
    _write(output, exported, name)
    print(printable(output))
    return 0


def _write(path: str, data: bytes, dump_path: str) -> None:
    try:
        if os.path.exists(path) and os.path.exists(dump_path) and os.path.samefile(path, dump_path):
            raise UserError(f"{path} is the dump itself; name another file with --output")
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
            with open(path, "wb") as file:
                file.write(data)
        else:
            replace_file(path, data)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}") from None
