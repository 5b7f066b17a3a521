"""List the dumps in the dump folder, oldest first: when, whether it was delivered, what happened, and its path.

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
from typing import Any

from segvcatch.cli.environment import settings
from segvcatch.dump.errors import DumpError, UserError
from segvcatch.dump.folder import dumps_in, with_spares
from segvcatch.dump.skimming import skim_file
from segvcatch.render.lines import Line, join
from segvcatch.render.progress import ProgressBar
from segvcatch.render.terminal import wants_color
from segvcatch.render.text import summary
from segvcatch.upload import destinations
from segvcatch.upload.state import Ledger, identity


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="by default, SEGVCATCH_DIR")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(options: argparse.Namespace) -> int:
    chosen = settings()
    if options.folder is not None and not os.path.isdir(options.folder):
        raise UserError(f"{options.folder}: no such folder")
    folders = [options.folder] if options.folder else with_spares(chosen.dir)
    keys = [destination.key for destination in destinations(chosen)]
    paths = {path: ledger for folder in folders for ledger in [Ledger.read(folder)] for path in dumps_in(folder)}
    rows: list[dict[str, Any]] = []
    unreadable = []
    with ProgressBar("Reading dumps", len(paths)) as bar:
        for path, ledger in paths.items():
            try:
                dump = skim_file(path)
            except DumpError as error:
                unreadable.append(str(error))
            else:
                facts = {"path": path, "id": dump.id, "time": dump.time, "pid": dump.pid, "job": asdict(dump.job)}
                facts |= {"signal": dump.crash_info.signal, "summary": summary(dump)}
                rows.append({**facts, "delivered": ledger.is_delivered(identity(dump), keys)})
            bar.advance()
    rows.sort(key=lambda row: row["time"])

    if unreadable:
        print(join([[(f"segvcatch: skipped {reason}", "plain")] for reason in unreadable]), file=sys.stderr)
    if options.json:
        print(json.dumps(rows, indent=2).replace("\x7f", "\\u007f"))
    elif rows:
        print(join([_line(row, bool(keys)) for row in rows], wants_color(sys.stdout)))
    else:
        print(join([[(f"No dumps in {folders[0]}", "plain")]]))
    return 0


def _line(row: dict[str, Any], has_destination: bool) -> Line:
    state = "delivered  " if row["delivered"] else "waiting    " if has_destination else ""
    when = row["time"][:19].replace("T", " ")
    return [(f"{when} UTC  ", "strong"), (state, "faint"), (f"{row['summary']}  ", "plain"), (row["path"], "place")]
