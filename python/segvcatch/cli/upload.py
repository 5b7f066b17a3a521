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
from collections.abc import Iterable, Sequence

from segvcatch._settings import Settings, parse_timeout
from segvcatch.cli import BAD_INPUT
from segvcatch.cli.environment import option, settings
from segvcatch.cli.folder_reading import Opened, Problems, open_journals, skim_all
from segvcatch.delivery import destinations
from segvcatch.delivery.destination import Payload, content_of
from segvcatch.delivery.outgoing import Outgoing, outgoing
from segvcatch.delivery.run_delivery import is_needed_elsewhere, prepare
from segvcatch.delivery.uploader import Outcome, Uploader, copy_to_send, deliver_to_all
from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.file_names import is_journal
from segvcatch.format.job import identify
from segvcatch.format.model import Dump
from segvcatch.format.printable import printable
from segvcatch.jobs.fingerprint import is_symbolized
from segvcatch.outside.conversion import convert_cores
from segvcatch.phrases import count
from segvcatch.pipeline import complete
from segvcatch.privacy.sending import mask
from segvcatch.report.progress import ProgressBar
from segvcatch.report.terminal import warn
from segvcatch.store.folder import dumps_in, with_spares
from segvcatch.store.journal_head import read_head
from segvcatch.store.journals import Journal
from segvcatch.store.reading import load
from segvcatch.store.records import ended_well, is_child
from segvcatch.store.sharing import is_colleagues
from segvcatch.store.skimming import skim_file
from segvcatch.symbols.options import Options

ATTEMPTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="*", metavar="DUMP", help="a dump, a journal, or a folder of them")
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
    for path in filter(is_journal, set(paths) & set(options.dumps)):
        read_head(path)  # one that is named must be there
    for error in convert_cores(options.dumps, Options()).values():
        raise error
    journals, from_journals, files = _open(paths)
    if not (len(files) == 1 and options.dumps == files):  # one that is named alone is always sent
        _select(uploaders, journals, from_journals, files, options.dry_run)

    outcomes: dict[str, list[Outcome | None]] = {}
    unreadable: dict[str, str] = {}
    for journal, is_running, _ in journals:
        takers = [uploader if uploader.destination.pack_journal else None for uploader in uploaders]
        if options.dry_run:
            _print_journal(filter(None, takers), journal, is_running)
        elif any(takers):
            outcomes[journal.path] = [one.deliver_journal(journal, is_running) if one else None for one in takers]
    with ProgressBar("Sending dumps", len(from_journals) + len(files)) as bar:
        for path in [*from_journals, *files]:
            one = from_journals.get(path)
            try:
                if known := not options.dry_run and _outcomes_without_sending(uploaders, path, one):
                    outcomes[path] = [*known]
                elif options.dry_run:
                    _print_dry_run(uploaders, path, prepare(one, chosen) if one else _prepare(path, chosen))
                else:
                    copy = prepare(one, chosen) if one else _prepare(path, chosen)
                    outcomes[path] = [*deliver_to_all(uploaders, path, copy)]
            except DumpError as error:
                if path in options.dumps or os.path.lexists(path):  # else it went since it was listed
                    unreadable[path] = str(error)
            bar.advance()

    for path, reason in unreadable.items():
        warn(reason if path in options.dumps else f"skipped {reason}")
    if not (from_journals or files or outcomes):
        warn("no dumps are waiting")
    for index, uploader in enumerate(uploaders if outcomes else []):
        _print_totals(
            uploader.destination.label, {path: own for path, each in outcomes.items() if (own := each[index])}
        )
    if unreadable.keys() & set(options.dumps):
        return BAD_INPUT
    return 1 if any(outcome and outcome.failure for each in outcomes.values() for outcome in each) else 0


def _open(paths: list[str]) -> tuple[list[Opened], dict[str, Outgoing], list[str]]:
    """The journals that a verdict needs, the failures that they show, by path, and the other dumps."""
    failures: dict[str, Outgoing] = {}
    journals, held = [], set()
    for opened in open_journals(paths, Problems(warn)):
        found = outgoing(opened.journal, opened.dumps, opened.is_running)
        failures |= {one.path: one for one in found if not one.is_held}
        held |= {one.path for one in found if one.is_held}
        if is_needed_elsewhere(opened.dumps, found):
            journals.append(opened._replace(dumps=[pair for pair in opened.dumps if _bears_on_verdict(pair, failures)]))
    if held:
        warn(f"left out {count(len(held), 'failure')} of a child whose parent may yet get over it")
    return journals, failures, [path for path in paths if not (is_journal(path) or path in failures or path in held)]


def _bears_on_verdict(pair: tuple[str, Dump], failures: dict[str, Outgoing]) -> bool:
    path, dump = pair
    return path in failures or not (is_child(dump) and dump.watch and dump.watch.idle)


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
        return [path for path in waiting_in(*with_spares(chosen.dir)) if not is_colleagues(path)]
    return list(dict.fromkeys(path for name in names for path in (waiting_in(name) if os.path.isdir(name) else [name])))


def _select(
    uploaders: Sequence[Uploader], journals: list[Opened], found: dict[str, Outgoing], files: list[str], dry_run: bool
) -> None:
    """Hold back what is to alert nobody, and what an issue tracker is not to get."""
    for uploader in (uploader for uploader in uploaders if uploader.destination.alerts):
        for one in (one for one in found.values() if one.is_quiet or one.alert_is_held):
            uploader.hold_back(one.path, one.dump.id, remember=one.is_quiet and not dry_run)
    if not (trackers := [uploader for uploader in uploaders if uploader.destination.is_issue_tracker]):
        return
    from segvcatch.delivery.selection import Candidate, causes_first
    from segvcatch.jobs.failures import failure_of
    from segvcatch.jobs.runs import first_failures

    others = {path: dump for dump, path in skim_all(list(filter(os.path.isfile, files)))}  # a pipe is read only once
    dumps = others | dict(pair for opened in journals for pair in opened.dumps)
    causes = first_failures(failure_of(dump, path) for path, dump in dumps.items())
    alerting = others | {one.path: one.dump for one in found.values() if not (one.is_quiet or one.alert_is_held)}
    candidates = causes_first([Candidate.of(dump, path) for path, dump in alerting.items()], causes)
    for tracker in trackers:
        tracker.select(candidates, remember=not dry_run)


def _outcomes_without_sending(uploaders: Sequence[Uploader], path: str, one: Outgoing | None) -> list[Outcome] | None:
    """The outcomes, if they are known without the work of naming the dump's frames."""
    if not (one or os.path.isfile(path)):  # a pipe can be read only once
        return None
    dump = one.dump if one else skim_file(path)
    outcomes = [outcome for uploader in uploaders if (outcome := uploader.known_outcome(path, dump))]
    return outcomes if len(outcomes) == len(uploaders) else None


def _prepare(path: str, chosen: Settings) -> Dump:
    dump = load(path)
    if dump.event.kind == "running" or ended_well(dump):
        fate = "ended well" if ended_well(dump) else "is still running"
        raise DumpError(f"{path}: its process {fate}, so there is no failure to send")
    if not is_symbolized(dump):
        complete(dump)
    identify(dump)
    return copy_to_send(dump, chosen)


def _print_journal(uploaders: Iterable[Uploader], journal: Journal, is_running: bool) -> None:
    for pack in filter(None, (uploader.destination.pack_journal for uploader in uploaders)):
        _print_payload(journal.path, pack(journal, is_running))


def _print_payload(path: str, payload: Payload) -> None:
    headers = "".join(f"; {name}: {value}" for name, value in payload.headers.items())
    warn(f"would send {path} to {mask(payload.address)} ({len(payload.body):,} bytes{headers}):")
    print(payload.content.decode(), end="", flush=True)


def _print_dry_run(uploaders: Sequence[Uploader], path: str, copy: Dump) -> None:
    """The content goes to stdout alone, so that it can be piped."""
    if not uploaders:
        warn(f"no destination is set; any would get this copy of {path}:")
        print(content_of(copy).decode(), end="", flush=True)
    for uploader in uploaders:
        if (known := uploader.known_outcome(path, copy)) or not uploader.takes(path, copy):
            verbs = {"already there": "has already reached", "rejected": "was rejected by"}
            warn(f"{path} {verbs.get(known.state if known else '', 'is held back from')} {uploader.destination.label}")
        else:
            _print_payload(path, uploader.destination.pack(copy))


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
