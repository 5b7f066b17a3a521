"""List the dumps in and below the dump folder, oldest first: when, whether delivered, what happened, and the path.

A watched process that still runs is listed as running, with the path of its record.

examples:
  segvcatch list
  segvcatch list /shared/dumps --json
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from dataclasses import asdict
from functools import cache
from typing import Any

from segvcatch.cli.environment import settings
from segvcatch.cli.folder_reading import skim_all
from segvcatch.delivery import destinations
from segvcatch.delivery.state import Ledger, identity
from segvcatch.format.errors import UserError
from segvcatch.format.model import Dump
from segvcatch.format.printable import printable
from segvcatch.phrases import clock
from segvcatch.report.headline import process
from segvcatch.report.terminal import Line, join, wants_color, warn
from segvcatch.report.text import summary
from segvcatch.stack.program import program
from segvcatch.store.folder import dumps_in, with_spares
from segvcatch.store.records import is_living, process_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="by default, SEGVCATCH_DIR")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(options: argparse.Namespace) -> int:
    chosen = settings()
    if options.folder is not None and not os.path.isdir(options.folder):
        raise UserError(f"{options.folder}: no such folder")
    folders = [options.folder] if options.folder else with_spares(chosen.dir)
    keys = [destination.key for destination in destinations(chosen)]
    unreadable: list[str] = []
    paths = dumps_in(*folders, on_error=lambda error: unreadable.append(f"{error.filename}: {error.strerror}"))
    ledger_of = cache(Ledger.read)
    rows: list[dict[str, Any]] = []
    processes, crashed = {}, set()
    for dump, path in skim_all(paths, unreadable.append):
        # A delivery is recorded beside the dump or, if that folder cannot be written, in the dump folder.
        ledgers = [ledger_of(folder) for folder in (os.path.dirname(path), chosen.dir)]
        rows.append(_row(dump, path, ledgers, keys))
        processes[path] = process_key(dump)
        if dump.is_crash:
            crashed.add(processes[path])
    # A process that crashed may not have got to remove its record.
    rows = [row for row in rows if row["kind"] != "killed" or processes[row["path"]] not in crashed]
    rows.sort(key=lambda row: row["time"])

    for reason in unreadable:
        warn(f"skipped {reason}")
    if options.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(join([_line(row, bool(keys)) for row in rows], wants_color(sys.stdout)))
    else:
        print(printable(f"No dumps in {folders[0]}"))
    return 0


def _row(dump: Dump, path: str, ledgers: list[Ledger], keys: list[str]) -> dict[str, Any]:
    is_running = is_living(dump, path)
    return {
        "path": path,
        "id": dump.id,
        "time": dump.time,
        "pid": dump.pid,
        "job": asdict(dump.job),
        "kind": "running" if is_running else dump.event.kind,
        "signal": dump.crash_info.signal,
        "summary": printable(f"Running: {program(dump)} ({process(dump)})") if is_running else summary(dump),
        "delivered": any(ledger.is_delivered(identity(dump), keys) for ledger in ledgers),
        "rejected": any(ledger.is_rejected(identity(dump), keys) for ledger in ledgers),
        "held_back": any(ledger.is_held_back(identity(dump), keys) for ledger in ledgers),
    }


def _line(row: dict[str, Any], has_destination: bool) -> Line:
    state = next((key.replace("_", " ") for key in ("delivered", "rejected", "held_back") if row[key]), "")
    if has_destination:
        state = state or ("-" if row["kind"] == "running" else "waiting")
    state = state and f"{state:11}"
    when = clock(row["time"]) + " UTC" if row["time"] else "unknown time"
    return [(f"{when:23}  ", "strong"), (state, "faint"), (f"{row['summary']}  ", "plain"), (row["path"], "place")]
