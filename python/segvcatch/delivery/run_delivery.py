"""Sends what a recorder's journal holds to the destinations. The recorder calls this whenever there is news."""

from __future__ import annotations

import copy
import os
import time
from dataclasses import dataclass, field
from functools import partial

from segvcatch._settings import Settings
from segvcatch.delivery import destinations
from segvcatch.delivery.outgoing import Outgoing, has_ranks_elsewhere, outgoing
from segvcatch.delivery.uploader import Outcome, Uploader, copy_to_send
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import split_journal_path
from segvcatch.format.job import identify
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.jobs.fingerprint import is_symbolized
from segvcatch.net import background
from segvcatch.pipeline import complete
from segvcatch.privacy.sending import mask
from segvcatch.store.journals import read_journal
from segvcatch.store.reading import load
from segvcatch.symbols import Options

_ATTEMPTS = 3
_DUMP_SECONDS = 15
_NAMING_SHARE = 0.3  # of the time, for the lines of native frames
_RETRY_SECONDS = 600  # after a failure, for as long as a destination that is down is tried again


@dataclass
class Delivered:
    notes: list[str] = field(default_factory=list)  # for the job's log
    pending: bool = False  # something is held, or worth another try


def deliver_run(journal_path: str, settings: Settings, deadline: float, is_last: bool) -> Delivered:
    """Send what has not been sent. It returns by `deadline`, a time.monotonic(), unless the journal's folder hangs."""
    if not settings.has_destination:
        return Delivered()
    settings = copy.copy(settings)
    settings.dir = os.path.dirname(journal_path)  # if this is a spare folder, the dump folder may hang
    try:
        journal = read_journal(journal_path)
    except DumpError as error:
        return Delivered([f"nothing was uploaded: {error}"])
    dumps = list(journal.dumps(is_running=True))
    found = outgoing(journal, dumps, is_running=not (is_last or journal.is_closed))
    ready = [one for one in found if not one.is_held]
    uploaders = [Uploader(place, settings, _ATTEMPTS, _DUMP_SECONDS, deadline) for place in destinations(settings)]
    lacking = [_lacking(uploader, ready, dumps) for uploader in uploaders]

    options = Options(deadline=time.monotonic() + (deadline - time.monotonic()) * _NAMING_SHARE)
    copies: dict[str, Dump] = {}
    for one in (one for some in lacking for one in some):
        if one.path not in copies and time.monotonic() < deadline:
            copies[one.path] = prepare(one, settings, options)

    def send(uploader: Uploader, some: list[Outgoing]) -> list[Outcome]:
        """The journal goes first, since it alone gives the verdict."""
        outcomes = []
        if is_needed_elsewhere(dumps, found) or uploader.has_sent(journal):
            # A recorder removes a healthy run's journal, and would leave our note of it behind.
            outcomes.append(uploader.deliver_journal(journal, is_running=True, remember=bool(found) or not is_last))
        late = Outcome("waiting", "there was no time to try", may_pass=True)
        return outcomes + [uploader.deliver(one.path, copies[one.path]) if one.path in copies else late for one in some]

    # All at once, so that a silent destination does not use up the time of another.
    futures = [background.start(partial(send, *pair)) for pair in zip(uploaders, lacking)]
    result = Delivered(pending=any(one.is_held for one in found))
    latest_news = max((seconds(one.dump.event.end_time or one.dump.time) or 0 for one in found), default=0)
    for uploader, future in zip(uploaders, futures):
        outcomes = [Outcome("waiting", mask(repr(bug)))] if (bug := future.exception()) else future.result()
        if failed := next((outcome for outcome in outcomes if outcome.failure), None):
            result.notes.append(f"not sent to {uploader.destination.label}: {failed.failure}")
            result.pending |= failed.may_pass and journal.last_time < latest_news + _RETRY_SECONDS
        result.pending |= uploader.destination.alerts and any(one.alert_is_held for one in ready)
    result.pending &= not is_last
    return result


def is_needed_elsewhere(dumps: list[tuple[str, Dump]], found: list[Outgoing]) -> bool:
    """Whether a verdict may need the journal. A rank that exits with 0 too early is the cause of a hang elsewhere."""
    ranks = (dump for _, dump in dumps if dump.watch and dump.watch.role == "rank")
    return (
        any(not one.is_held for one in found)
        or any(one.dump.is_crash or one.dump.event.kind == "killed" for one in found)
        or any(dump.event.request for _, dump in dumps)
        or (has_ranks_elsewhere(dumps) and any(dump.event.end_time for dump in ranks))
    )


def prepare(one: Outgoing, settings: Settings, options: Options | None = None) -> Dump:
    """The copy to send: of the whole dump, or of what the journal has if that cannot be read."""
    try:
        dump = copy.deepcopy(one.dump) if split_journal_path(one.path)[1] else load(one.path)
    except DumpError:
        dump = copy.deepcopy(one.dump)
    dump.event.resumed, dump.event.survived = one.dump.event.resumed, one.dump.event.survived
    if not (dump.findings and is_symbolized(dump)):
        complete(dump, options)
    identify(dump)
    return copy_to_send(dump, settings)


def _lacking(uploader: Uploader, ready: list[Outgoing], dumps: list[tuple[str, Dump]]) -> list[Outgoing]:
    """What this destination is to get now."""
    if uploader.destination.alerts:
        ready = [one for one in ready if not one.alert_is_held]
        for one in ready:
            if one.is_quiet:
                uploader.hold_back(one.path, one.dump.id)
    if uploader.destination.is_issue_tracker:
        from segvcatch.delivery.selection import candidates_of_host

        # Choosing takes a lock that all hosts share, so it is done only when there is something new.
        held = [one for one in ready if uploader.was_held_back(one.path, one.dump.id)]
        if any(one not in held and not uploader.known_outcome(one.path, one.dump) for one in ready):
            uploader.select(candidates_of_host([one for one in ready if not one.is_quiet], dumps))
        else:
            ready = [one for one in ready if one not in held]
    return [one for one in ready if not uploader.known_outcome(one.path, one.dump)]
