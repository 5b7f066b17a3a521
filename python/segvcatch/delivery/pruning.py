"""Brings a dump folder within its limits, removing the dumps that matter least."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum

from segvcatch._settings import Settings
from segvcatch.delivery import destinations
from segvcatch.delivery.inventory import StoredFile, inventory
from segvcatch.delivery.state import Ledger, locked, state_folder
from segvcatch.format.file_names import PARTIAL_SUFFIX, RECORD_SUFFIX, REQUEST
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.runs import first_failures
from segvcatch.phrases import count

OVER_LIMITS = (
    "the folder is over its limits, but a job's first failure, a bug's only undelivered dump "
    "and a running process's record always stay"
)
# A partial file that nothing has written to for this long goes if the folder is over its limits,
_STALLED_SECONDS = 3600
# and after this long in any case, which is twice the longest SEGVCATCH_TIMEOUT. A record takes a moment to write.
_ABANDONED_SECONDS = 2 * 86400


class _Step(Enum):
    """The order in which dumps go, and the reason that is shown."""

    DELIVERED_SNAPSHOT = 0, "snapshot"
    SNAPSHOT = 1, "snapshot"
    HELD_BACK = 2, "held back"
    DELIVERED_REPEAT = 3, "delivered"
    DELIVERED = 4, "delivered"
    VICTIM = 5, "victim"
    REPEAT = 6, "repeat"


@dataclass
class Pruned:
    removed: dict[str, str] = field(default_factory=dict)  # path: the reason, such as "repeat"
    failed: dict[str, str] = field(default_factory=dict)  # path: why it could not be removed
    freed_bytes: int = 0
    dumps: int = 0  # what is left
    size: int = 0
    is_over: bool = False

    def tally(self) -> str:
        """Such as "3 dumps (1 delivered, 2 repeat)"."""
        reasons = list(self.removed.values())
        counts = ", ".join(f"{reasons.count(reason)} {reason}" for reason in sorted(set(reasons)))
        return f"{count(len(reasons), 'dump')} ({counts})"


def prune(
    folder: str,
    settings: Settings,
    deadline: float,
    keep: Collection[str] = (),
    dry_run: bool = False,
    only_snapshots: bool = False,
) -> Pruned:
    """Remove what may be removed until `folder` is within the limits. The paths in `keep` stay."""
    # The lock only saves work, since two pruners agree on what must stay.
    with locked([] if dry_run else [os.path.join(state_folder(folder), "prune.lock")], deadline):
        with contextlib.suppress(OSError):
            request = os.path.join(folder, REQUEST)  # left behind if `segvcatch snapshot` is killed
            if not dry_run and time.time() - os.path.getmtime(request) > _STALLED_SECONDS:
                os.unlink(request)
        return _prune(folder, settings, deadline, keep, dry_run, only_snapshots)


def _prune(
    folder: str, settings: Settings, deadline: float, keep: Collection[str], dry_run: bool, only_snapshots: bool
) -> Pruned:
    # Were some left unread, the rules would only protect more of the others.
    files = inventory(folder, deadline, remember=not dry_run)
    result = Pruned(dumps=sum(map(_is_whole, files)), size=sum(stored.size for stored in files))

    def is_over() -> bool:
        return result.dumps > settings.max_dumps or result.size > settings.max_bytes

    def remove(stored: StoredFile, reason: str) -> None:
        try:
            if not dry_run:
                os.unlink(stored.path)
        except FileNotFoundError:
            pass  # another pruner was first
        except OSError as error:
            result.failed[stored.path] = error.strerror or str(error)
            return
        else:
            result.removed[stored.path] = reason
            result.freed_bytes += stored.size
        result.dumps, result.size = result.dumps - _is_whole(stored), result.size - stored.size

    ledger = Ledger.read(folder)
    keys = [destination.key for destination in destinations(settings)]
    ids = {stored.contents.id for stored in files}
    delivered = {dump_id for dump_id in ids if ledger.is_delivered(dump_id, keys)}
    held_back = {dump_id for dump_id in ids if ledger.is_held_back(dump_id, keys)}
    for stored, reason in _removal_order(files, delivered, held_back):
        is_allowed = stored.path not in keep and (reason == "snapshot" or not only_snapshots)
        if is_allowed and (_is_abandoned(stored) or is_over()):
            remove(stored, reason)
    if not dry_run:
        for dump_id in ids - {stored.contents.id for stored in files if stored.path not in result.removed}:
            ledger.forget(dump_id)
    result.is_over = is_over()
    return result


def _is_whole(stored: StoredFile) -> bool:
    return stored.contents.kind != "partial"


def _age(stored: StoredFile) -> float:
    return time.time() - stored.modified


def _is_abandoned(stored: StoredFile) -> bool:
    is_record = stored.path.endswith(RECORD_SUFFIX + PARTIAL_SUFFIX)
    return not _is_whole(stored) and _age(stored) > (_STALLED_SECONDS if is_record else _ABANDONED_SECONDS)


def _removal_order(files: list[StoredFile], delivered: set[str], held_back: set[str]) -> list[tuple[StoredFile, str]]:
    """The files that may go, in the order that they should, each with the reason."""
    unfinished = [stored for stored in files if not _is_whole(stored) and _age(stored) > _STALLED_SECONDS]
    return [
        *((stored, "unfinished") for stored in unfinished),
        *((stored, "unreadable") for stored in files if stored.contents.kind == "unreadable"),
        *_expendable_dumps(files, delivered, held_back),
    ]


def _expendable_dumps(
    files: list[StoredFile], delivered: set[str], held_back: set[str]
) -> list[tuple[StoredFile, str]]:
    by_path = {stored.path: stored for stored in files}
    failures = sorted((stored.contents.failure for stored in files if stored.contents.failure), key=Failure.order)
    causes = first_failures(failures)
    fingerprints = {failure.trace: failure.fingerprint for failure in failures if failure.fingerprint}
    seen: set[str] = set()
    waiting: set[str] = set()
    ranked = []
    for failure in failures:
        stored, step = by_path[failure.path], None
        is_delivered, is_cause = stored.contents.id in delivered, failure.path in causes
        bug = failure.fingerprint or fingerprints.get(failure.trace) or failure.trace
        if not is_cause and (failure.kind == "snapshot" or failure.resumed):
            step = _Step.DELIVERED_SNAPSHOT if is_delivered else _Step.SNAPSHOT
        elif stored.contents.id in held_back and not is_cause:
            step = _Step.HELD_BACK
        elif is_delivered:
            step = _Step.DELIVERED_REPEAT if bug in seen else _Step.DELIVERED
            seen.add(bug)
        elif not (is_cause or failure.kind == "crash" or (failure.kind == "exception" and not failure.is_victim)):
            step = _Step.VICTIM
        else:
            step = _Step.REPEAT if bug in waiting else None
            waiting.add(bug)
            seen.add(bug)
        # A process with no launcher is a job of its own, but a loop of its failures must not fill the folder.
        if step is not None and not failure.is_alive and not (is_cause and failure.placement):
            ranked.append((step, stored))
    ranked.sort(key=lambda entry: entry[0].value[0])
    return [(stored, step.value[1]) for step, stored in ranked]
