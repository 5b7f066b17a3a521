"""Group many dumps by bug, and find each job's first failure.

It reads the *.json and *.json.gz files at and below each place, and changes nothing. Dumps that have no names get
them from this machine's files, or from --search.

examples:
  segvcatch triage                               the dump folder
  segvcatch triage /shared/dumps --since 12h     last night's
  segvcatch triage s3://crashes/train --json
  segvcatch triage /shared/dumps --html > triage.html
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from functools import partial

from segvcatch.cli.completion import complete
from segvcatch.cli.environment import settings
from segvcatch.dump.errors import UserError
from segvcatch.dump.folder import with_spares
from segvcatch.dump.times import seconds
from segvcatch.render.terminal import wants_color
from segvcatch.symbols import Options
from segvcatch.triage.grouping import triage
from segvcatch.triage.output import as_json, as_text

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("places", nargs="*", metavar="PLACE", help="a folder, a dump, or s3://BUCKET/PREFIX")
    parser.add_argument("--since", metavar="WHEN", help="an age (90m, 12h, 7d) or a time in UTC (2026-03-01T06:00)")
    parser.add_argument(
        "--search", action="append", default=[], metavar="PATH", help="where the job's libraries are, as for symbolize"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the result as JSON")
    formats.add_argument("--html", action="store_true", help="print one self-contained page")


def run(options: argparse.Namespace) -> int:
    since = None if options.since is None else _moment(options.since)
    for path in options.search:
        if not os.path.exists(path):
            raise UserError(f"--search {path}: no such folder or file")
    places = options.places or list(filter(os.path.isdir, with_spares(settings().dir)))
    result = triage(places, partial(complete, options=Options(search=options.search)), since)
    if options.html:
        from segvcatch.render.html import triage_page

        sys.stdout.buffer.write(triage_page(result).encode(errors="backslashreplace"))
    else:
        print(as_json(result) if options.json else as_text(result, wants_color(sys.stdout)))
    return 0


def _moment(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    if (moment := seconds(text.strip())) is None:
        raise UserError(f"--since {text}: it must be an age such as 90m, 12h or 7d, or a time such as 2026-03-01T06:00")
    return moment
