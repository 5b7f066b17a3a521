"""Finds the dump that the DUMP argument of `symbolize` and `export` stands for."""

from __future__ import annotations

import argparse
import os
import re
import sys

from segvcatch import _settings
from segvcatch.cli.folder_reading import skim_all
from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.file_names import RECORD_SUFFIX, SUFFIX, id_in_name, is_dump_name
from segvcatch.phrases import listing
from segvcatch.store import reading
from segvcatch.store.folder import dumps_in, spares_in_use, with_spares
from segvcatch.store.records import is_living
from segvcatch.store.skimming import skim_file

_SHORTEST_ID = 4


def add_dump_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dump",
        metavar="DUMP",
        nargs="?",
        help="a path, an id or its start, or - for standard input (default: the newest)",
    )


def read_chosen_dump(argument: str | None) -> tuple[str, bytes]:
    """The name and bytes of the dump that DUMP stands for. A folder stands for its newest."""
    if argument == "-":
        if not sys.stdin:
            raise UserError("standard input is closed")
        return "standard input", reading.read_stream(sys.stdin.buffer, "standard input")
    if argument is None or os.path.isdir(argument):
        argument = newest(argument or _settings.from_environment()[0].dir)
    elif re.fullmatch(f"[0-9a-fA-F]{{{_SHORTEST_ID},32}}", argument) and not os.path.lexists(argument):
        argument = _with_id(argument.lower(), _settings.from_environment()[0].dir)
    return argument, reading.read_bytes(argument)


def _with_id(start: str, folder: str) -> str:
    """The path of the one dump whose id starts so, or raise UserError."""
    found: dict[str, str] = {}
    for path in dumps_in(*with_spares(folder)):
        in_name = id_in_name(os.path.basename(path)) or ""
        if in_name.startswith(start[: len(in_name)]):  # a file that was renamed has to be read
            try:
                dump_id = skim_file(path).id
            except DumpError:
                dump_id = in_name  # its reader then says what is wrong with it
            if dump_id.startswith(start):
                found.setdefault(dump_id, path)
    if not found:
        raise UserError(f"{start}: no such file, and no dump in {folder} has this id; `segvcatch list` shows them")
    if len(found) > 1:
        raise UserError(f"{start} is the start of {len(found)} ids; name one of {listing(list(found), last='or')}")
    return found.popitem()[1]


def newest(folder: str) -> str:
    """The path of the latest dump that was meant for `folder`, or raise UserError.

    A watched run ends with the dumps of its victims and its launcher, so for one of those it is the culprit's.
    """
    path = _last_written(folder)
    try:
        dump = skim_file(path)
    except DumpError:
        return path
    is_own_snapshot = dump.event.kind == "snapshot" and not dump.event.request
    if not dump.watch or is_own_snapshot or is_living(dump, path):
        return path
    return _first_failure_beside(path)


def _first_failure_beside(path: str) -> str:
    from segvcatch.jobs.failures import stored_failure
    from segvcatch.jobs.runs import first_failures, sort_into_runs

    runs = sort_into_runs(stored_failure(*found) for found in skim_all(dumps_in(os.path.dirname(path))))
    own_run = next((run.dumps for run in runs if path in run.tree_of), [])
    return min(first_failures(own_run), default=path)


def _last_written(folder: str) -> str:
    """A living process's record is always among the latest, so it is chosen only if there is nothing else."""
    folders, living = with_spares(folder), []
    for path in reversed(dumps_in(*folders)):
        if not path.endswith(RECORD_SUFFIX) and _is_meant_as_dump(path, folders):
            return path
        try:
            dump = reading.load(path)
        except DumpError:
            continue  # a subfolder may have any JSON, such as a checkpoint's settings
        if not is_living(dump, path):
            return path
        living.append(path)
    if living:
        return living[0]
    spare = dumps_in(*spares_in_use())
    hint = (
        f"the latest in a spare folder is {spare[-1]}" if spare else "name a dump, or set SEGVCATCH_DIR as the job did"
    )
    raise UserError(f"{folder} has no dumps; {hint}")


def _is_meant_as_dump(path: str, folders: list[str]) -> bool:
    """If such a file is damaged, the user should hear of it, and not be shown an older dump."""
    name = os.path.basename(path)
    return is_dump_name(name) or (name.endswith(SUFFIX) and any(path == os.path.join(each, name) for each in folders))
