"""Send the dumps that are waiting to SEGVCATCH_UPLOAD_URL and SEGVCATCH_SENTRY_DSN.

A dump that a destination already has is not sent to it again, and the files are never changed. The exit status is 0
if every dump has arrived everywhere, 1 if some are still waiting, and 2 for bad input.

examples:
  segvcatch upload                         all that wait in the dump folder
  segvcatch upload --dry-run dump.json     exactly what would leave this machine
  segvcatch upload --timeout 300           wait out a long Retry-After
"""

from __future__ import annotations

import argparse
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence

from segvcatch._settings import Settings
from segvcatch.cli import BAD_INPUT
from segvcatch.cli.completion import complete
from segvcatch.cli.environment import settings
from segvcatch.dump.errors import DumpError, UserError
from segvcatch.dump.folder import dumps_in, with_spares
from segvcatch.dump.job import identify
from segvcatch.dump.model import Dump
from segvcatch.dump.privacy import mask
from segvcatch.dump.reading import load
from segvcatch.dump.text import printable
from segvcatch.render.progress import ProgressBar
from segvcatch.stacks.wording import count
from segvcatch.triage.fingerprint import is_symbolized
from segvcatch.upload import destinations
from segvcatch.upload.courier import Courier, Outcome, deliver_to_all, outgoing
from segvcatch.upload.destination import content_of

ATTEMPTS = 5
_OUR_START = re.compile(rb'\{\s*"format_version":\s*\d+,\s*"id":\s*"([0-9a-f]{32})"')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="*", metavar="DUMP", help="a dump, or a folder of them")
    parser.add_argument("--dry-run", action="store_true", help="print what would be sent, uncompressed; send nothing")
    parser.add_argument(
        "--timeout", type=float, default=45, metavar="SECONDS", help="for one dump, with its retries (default: 45)"
    )


def run(options: argparse.Namespace) -> int:
    chosen = settings("SEGVCATCH_DIR", "SEGVCATCH_UPLOAD_", "SEGVCATCH_SENTRY_DSN")
    if not (math.isfinite(options.timeout) and 0 < options.timeout <= 86400):
        raise UserError("--timeout must be a number of seconds, above 0 and at most 86400")
    couriers = [Courier(place, chosen, ATTEMPTS, options.timeout) for place in destinations(chosen)]
    if not (couriers or options.dry_run):
        raise UserError("there is no destination; set SEGVCATCH_UPLOAD_URL or SEGVCATCH_SENTRY_DSN")
    paths = [path for name in options.dumps for path in (dumps_in(name) if os.path.isdir(name) else [name])]
    paths = list(dict.fromkeys(paths)) if options.dumps else dumps_in(*with_spares(chosen.dir))

    outcomes: dict[str, list[Outcome]] = {}
    unreadable: dict[str, str] = {}
    with ProgressBar("Sending dumps", len(paths)) as bar:
        for path in paths:
            try:
                if options.dry_run:
                    _show(couriers, path, _prepare(path, chosen))
                else:
                    outcomes[path] = _foregone(couriers, path) or deliver_to_all(couriers, path, _prepare(path, chosen))
                    bar.advance()
            except DumpError as error:
                unreadable[path] = str(error)

    for path, reason in unreadable.items():
        _warn(reason if path in options.dumps else f"skipped {reason}")
    if not paths:
        _warn("no dumps are waiting")
    for index, courier in enumerate(couriers if outcomes else []):
        _account(courier.destination.label, {path: each[index] for path, each in outcomes.items()})
    if unreadable.keys() & set(options.dumps):
        return BAD_INPUT
    return 1 if any(outcome.failure for each in outcomes.values() for outcome in each) else 0


def _warn(message: str) -> None:
    print(f"segvcatch: {printable(message)}", file=sys.stderr)


def _foregone(couriers: Sequence[Courier], path: str) -> list[Outcome] | None:
    """The outcomes, if they are known without reading more of the dump than its id."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            start = _OUR_START.match(file.read(128))
    except OSError:
        return None
    outcomes = [start and courier.foregone(path, start[1].decode()) for courier in couriers]
    return [outcome for outcome in outcomes if outcome] if all(outcomes) else None


def _prepare(path: str, chosen: Settings) -> Dump:
    dump = load(path)
    if not is_symbolized(dump):
        complete(dump)
    identify(dump)
    return outgoing(dump, chosen)


def _show(couriers: Sequence[Courier], path: str, copy: Dump) -> None:
    """The content goes to stdout alone, so that it can be piped."""
    if not couriers:
        _warn(f"no destination is set; any would get this copy of {path}:")
        print(content_of(copy).decode(), end="", flush=True)
    for courier in couriers:
        if courier.foregone(path, copy.id):
            _warn(f"{path} has already reached {courier.destination.label}")
            continue
        parcel = courier.destination.pack(copy)
        headers = "".join(f"; {name}: {value}" for name, value in parcel.headers.items())
        _warn(f"would send {path} to {mask(parcel.address)} ({len(parcel.body):,} bytes{headers}):")
        print(parcel.content.decode(), end="", flush=True)


def _account(label: str, outcomes: dict[str, Outcome]) -> None:
    failures: dict[str, list[str]] = {}
    for path, outcome in outcomes.items():
        if outcome.failure:
            failures.setdefault(outcome.failure, []).append(path)
    for reason, paths in failures.items():
        more = f" and {count(len(paths) - 1, 'more dump')}" if len(paths) > 1 else ""
        _warn(f"{paths[0]}{more} did not reach {label}: {reason}")
    if any(outcome.unrecorded for outcome in outcomes.values()):
        _warn("no folder could be written to note the deliveries, so the next upload sends these dumps again")
    tally = Counter("waiting" if one.failure else "there" if one.was_there else "sent" for one in outcomes.values())
    print(printable(f"{label}: {tally['sent']} sent, {tally['there']} already there, {tally['waiting']} still waiting"))
