"""Send the dumps that are waiting to SEGVCATCH_UPLOAD_URL, SEGVCATCH_SENTRY_DSN and SEGVCATCH_OTLP_URL.

A dump that a destination already has is not sent to it again, and the files are never changed. The exit status is 0
if every dump has arrived everywhere, 1 if some are still waiting or have just been rejected, and 2 for bad input.

Sentry gets the cause of each run's failure, and its victims are held back. To send one of those, name it alone.

examples:
  segvcatch upload                         all that wait in and below the dump folder
  segvcatch upload --dry-run dump.json     exactly what would leave this machine
  segvcatch upload --timeout 5m            wait out a long Retry-After
"""

from __future__ import annotations

import argparse
import os
from collections import Counter
from collections.abc import Sequence

from segvcatch._settings import Settings, parse_timeout
from segvcatch.cli import BAD_INPUT
from segvcatch.cli.environment import option, settings
from segvcatch.cli.folder_reading import skim_all
from segvcatch.delivery import destinations
from segvcatch.delivery.destination import content_of
from segvcatch.delivery.state import identity
from segvcatch.delivery.uploader import Outcome, Uploader, copy_to_send, deliver_to_all
from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.file_names import RECORD_SUFFIX
from segvcatch.format.job import identify
from segvcatch.format.model import Dump
from segvcatch.format.printable import printable
from segvcatch.jobs.fingerprint import is_symbolized
from segvcatch.phrases import count
from segvcatch.pipeline import complete
from segvcatch.privacy.sending import mask
from segvcatch.report.progress import ProgressBar
from segvcatch.report.terminal import warn
from segvcatch.store.folder import dumps_in, with_spares
from segvcatch.store.reading import load
from segvcatch.store.records import is_living
from segvcatch.store.skimming import skim_file

ATTEMPTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="*", metavar="DUMP", help="a dump, or a folder of them")
    parser.add_argument("--dry-run", action="store_true", help="print what would be sent, uncompressed; send nothing")
    parser.add_argument(
        "--timeout", default="45s", metavar="DURATION", help="for one dump, with its retries (default: 45s)"
    )


def run(options: argparse.Namespace) -> int:
    chosen = settings("SEGVCATCH_DIR", "SEGVCATCH_UPLOAD_", "SEGVCATCH_SENTRY_DSN", "SEGVCATCH_OTLP_URL")
    timeout = option("--timeout", options.timeout, parse_timeout)
    uploaders = [Uploader(place, chosen, ATTEMPTS, timeout) for place in destinations(chosen)]
    if not (uploaders or options.dry_run):
        raise UserError("there is no destination; set SEGVCATCH_UPLOAD_URL, SEGVCATCH_SENTRY_DSN or SEGVCATCH_OTLP_URL")
    paths = _chosen_paths(options.dumps, chosen)

    if options.dumps != paths[:1]:
        _select([uploader for uploader in uploaders if uploader.destination.is_issue_tracker], paths, options.dry_run)

    outcomes: dict[str, list[Outcome]] = {}
    unreadable: dict[str, str] = {}
    running: list[str] = []
    with ProgressBar("Sending dumps", len(paths)) as bar:
        for path in paths:
            try:
                if path.endswith(RECORD_SUFFIX) and is_living(skim_file(path), path):
                    running.append(path)
                elif options.dry_run:
                    _print_dry_run(uploaders, path, _prepare(path, chosen))
                else:
                    known = _outcomes_without_sending(uploaders, path)
                    outcomes[path] = known or deliver_to_all(uploaders, path, _prepare(path, chosen))
            except DumpError as error:
                if path in options.dumps or os.path.lexists(path):  # else it went since it was listed
                    unreadable[path] = str(error)
            bar.advance()

    for path, reason in unreadable.items():
        warn(reason if path in options.dumps else f"skipped {reason}")
    if running:
        warn(f"left out {count(len(running), 'record')} whose process is still running")
    if len(paths) == len(running):
        warn("no dumps are waiting")
    for index, uploader in enumerate(uploaders if outcomes else []):
        _print_totals(uploader.destination.label, {path: each[index] for path, each in outcomes.items()})
    if unreadable.keys() & set(options.dumps):
        return BAD_INPUT
    return 1 if any(outcome.failure for each in outcomes.values() for outcome in each) else 0


def _chosen_paths(names: list[str], chosen: Settings) -> list[str]:
    def waiting_in(*folders: str) -> list[str]:
        found = dumps_in(*folders, on_error=lambda error: warn(f"skipped {error.filename}: {error.strerror}"))
        # A destination that is a subfolder holds copies, which must not be sent in their turn.
        subfolders = {os.path.dirname(path) for path in found} - {os.path.dirname(os.path.join(f, "")) for f in folders}
        copies = {folder for folder in subfolders if os.path.realpath(folder) in targets}
        return [path for path in found if os.path.dirname(path) not in copies]

    addresses = [place.address for place in destinations(chosen)]
    targets = {os.path.realpath(each.removeprefix("file://")) for each in addresses if each.startswith("file://")}
    if not names:
        return waiting_in(*with_spares(chosen.dir))
    return list(dict.fromkeys(path for name in names for path in (waiting_in(name) if os.path.isdir(name) else [name])))


def _select(trackers: Sequence[Uploader], paths: list[str], dry_run: bool) -> None:
    if not trackers:
        return
    from segvcatch.delivery.selection import Candidate, causes_first
    from segvcatch.jobs.runs import first_failures

    files = list(filter(os.path.isfile, paths))  # a pipe can be read only once
    candidates = [Candidate.of(dump, path) for dump, path in skim_all(files)]
    causes = first_failures(candidate.failure for candidate in candidates)
    ended = causes_first([one for one in candidates if not one.failure.is_alive], causes)
    for tracker in trackers:
        tracker.select(ended, remember=not dry_run)


def _outcomes_without_sending(uploaders: Sequence[Uploader], path: str) -> list[Outcome] | None:
    """The outcomes, if they are known without the work of naming the dump's frames."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return None
    dump_id = identity(skim_file(path))
    outcomes = [outcome for uploader in uploaders if (outcome := uploader.known_outcome(path, dump_id))]
    return outcomes if len(outcomes) == len(uploaders) else None


def _prepare(path: str, chosen: Settings) -> Dump:
    dump = load(path)
    if is_living(dump, path):
        raise DumpError(f"{path}: it is a copy of the record of a process that is still running")
    if not is_symbolized(dump):
        complete(dump)
    identify(dump)
    return copy_to_send(dump, chosen)


def _print_dry_run(uploaders: Sequence[Uploader], path: str, copy: Dump) -> None:
    """The content goes to stdout alone, so that it can be piped."""
    if not uploaders:
        warn(f"no destination is set; any would get this copy of {path}:")
        print(content_of(copy).decode(), end="", flush=True)
    for uploader in uploaders:
        if (known := uploader.known_outcome(path, copy.id)) or not uploader.destination.takes(copy):
            verbs = {"already there": "has already reached", "rejected": "was rejected by"}
            warn(f"{path} {verbs.get(known.state if known else '', 'is held back from')} {uploader.destination.label}")
            continue
        payload = uploader.destination.pack(copy)
        headers = "".join(f"; {name}: {value}" for name, value in payload.headers.items())
        warn(f"would send {path} to {mask(payload.address)} ({len(payload.body):,} bytes{headers}):")
        print(payload.content.decode(), end="", flush=True)


def _print_totals(label: str, outcomes: dict[str, Outcome]) -> None:
    failures: dict[str, list[str]] = {}
    for path, outcome in outcomes.items():
        if reason := (outcome.failure if outcome.state == "rejected" else outcome.reason):
            failures.setdefault(reason, []).append(path)
    for reason, paths in failures.items():
        more = f" and {count(len(paths) - 1, 'more dump')}" if len(paths) > 1 else ""
        warn(f"{paths[0]}{more} did not reach {label}: {reason}")
    if any(outcome.unrecorded for outcome in outcomes.values()):
        warn("no folder could be written to record the deliveries, so the next upload sends these dumps again")
    tally = Counter(outcome.state for outcome in outcomes.values())
    held = f"; {tally['held back']} held back, which add nothing to their runs' events" if tally["held back"] else ""
    totals = f"{tally['sent']} sent, {tally['already there']} already there, {tally['waiting']} still waiting"
    rejected = f", {tally['rejected']} rejected" if tally["rejected"] else ""
    print(printable(f"{label}: {totals}{rejected}{held}"))
