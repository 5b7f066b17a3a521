"""List the dumps in and below the dump folder, oldest first: when, whether delivered, what happened, and the path.

What only a journal holds, such as a kill, a failing exit or a process that still runs, has the path JOURNAL#ID.
The exit status is 1 if a file cannot be read.

examples:
  segvcatch list
  segvcatch list /shared/dumps --json
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any

from segvcatch.cli.environment import settings
from segvcatch.cli.folder_reading import Problems, open_journals, skim_all
from segvcatch.delivery import destinations
from segvcatch.delivery.outgoing import outgoing
from segvcatch.delivery.state import Ledger, identity
from segvcatch.format.errors import UserError
from segvcatch.format.file_names import is_journal
from segvcatch.format.model import Dump
from segvcatch.format.printable import printable
from segvcatch.phrases import clock
from segvcatch.report.headline import process
from segvcatch.report.terminal import Line, join, wants_color, warn
from segvcatch.report.text import summary
from segvcatch.stack.program import program
from segvcatch.stack.signals import ending_signal
from segvcatch.store.folder import dumps_in, with_spares
from segvcatch.store.records import process_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="or a journal; by default, SEGVCATCH_DIR")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(options: argparse.Namespace) -> int:
    chosen = settings()
    is_one_journal = options.folder and os.path.isfile(options.folder) and is_journal(options.folder)
    if options.folder is not None and not (is_one_journal or os.path.isdir(options.folder)):
        raise UserError(f"{options.folder}: no such folder")
    folders = [options.folder] if options.folder else with_spares(chosen.dir)
    keys = [destination.key for destination in destinations(chosen)]
    warnings: list[str] = []
    problems = Problems(warnings.append)
    paths = dumps_in(*folders, on_error=problems.skip_folder)
    ledger_of = cache(Ledger.read)
    rows: list[dict[str, Any]] = []
    unsent: set[str] = set()
    for dump, path, is_sent in _dumps(folders if is_one_journal else paths, problems):
        # A delivery is recorded beside the dump or, if that folder cannot be written, in the dump folder.
        rows.append(_row(dump, path, [ledger_of(folder) for folder in (os.path.dirname(path), chosen.dir)], keys))
        unsent.update(() if is_sent else [path])
    rows.sort(key=lambda row: row["time"])

    for warning in warnings:
        warn(warning)
    if options.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(join([_line(row, bool(keys), row["path"] not in unsent) for row in rows], wants_color(sys.stdout)))
    else:
        print(printable(f"No dumps in {folders[0]}"))
    return int(problems.has_skipped)


def _dumps(paths: list[str], problems: Problems) -> Iterator[tuple[Dump, str, bool]]:
    """Each with its path, and whether `segvcatch upload` sends it. An end that says nothing new is left out."""
    seen: set[str] = set()  # paths and ids
    for journal, is_running, dumps in open_journals(paths, problems):
        sent = {one.path for one in outgoing(journal, dumps, is_running)}
        for path, dump in dumps:
            is_file = not path.startswith(journal.path)
            if is_file or path in sent or dump.event.kind == "running":
                seen.update([path, dump.id])
                yield dump, path, is_file or path in sent
    crashed, kills = set(), []
    for dump, path in skim_all([path for path in paths if not (is_journal(path) or path in seen)], problems):
        if dump.is_crash:
            crashed.add(process_key(dump))
        if dump.event.kind == "killed" and dump.id not in seen:
            kills.append((dump, path, True))
        elif dump.id not in seen:
            yield dump, path, True
    # Under earlier releases, a process that crashed may not have got to remove its record.
    yield from (kill for kill in kills if process_key(kill[0]) not in crashed)


def _row(dump: Dump, path: str, ledgers: list[Ledger], keys: list[str]) -> dict[str, Any]:
    is_running = dump.event.kind == "running"
    return {
        "path": path,
        "id": dump.id,
        "time": dump.time,
        "pid": dump.pid,
        "job": asdict(dump.job),
        "kind": dump.event.kind,
        "signal": ending_signal(dump),
        "summary": printable(f"Running: {program(dump)} ({process(dump)})") if is_running else summary(dump),
        "delivered": any(ledger.is_delivered(identity(dump), keys) for ledger in ledgers),
        "rejected": any(ledger.is_rejected(identity(dump), keys) for ledger in ledgers),
        "held_back": any(ledger.is_held_back(identity(dump), keys) for ledger in ledgers),
    }


def _line(row: dict[str, Any], has_destination: bool, is_sent: bool) -> Line:
    state = next((key.replace("_", " ") for key in ("delivered", "rejected", "held_back") if row[key]), "")
    if has_destination:
        state = state or ("waiting" if is_sent else "-")
    state = state and f"{state:11}"
    when = clock(row["time"]) + " UTC" if row["time"] else "unknown time"
    return [(f"{when:23}  ", "strong"), (state, "faint"), (f"{row['summary']}  ", "plain"), (row["path"], "place")]
