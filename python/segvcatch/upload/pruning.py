"""Brings a dump folder within its limits, giving up the dumps that matter least."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from segvcatch._settings import Settings
from segvcatch.stacks.wording import count
from segvcatch.triage.failures import first_failure, runs
from segvcatch.upload import destinations
from segvcatch.upload.state import Ledger, locked, state_folder
from segvcatch.upload.survey import Stored, is_own_file, survey

OVER_LIMITS = "the folder is over its limits, but a job's first failure and a bug's only undelivered dump always stay"
_OUR_PARTIAL_FILE = re.compile(r"\d{8}T\d{6}-.+-\d+-[0-9a-f]+\.json(\.[0-9a-f]{8})?\.part")
_ABANDONED_SECONDS = 2 * 86400  # twice the longest SEGVCATCH_TIMEOUT


@dataclass
class Pruned:
    removed: dict[str, str] = field(default_factory=dict)  # path: "delivered", "repeat" or "unfinished"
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


def prune(folder: str, settings: Settings, deadline: float, keep: str = "", dry_run: bool = False) -> Pruned:
    """Remove what may be removed until `folder` is within the limits. The dump at `keep` stays."""
    with contextlib.ExitStack() as stack:
        if not dry_run:
            try:
                stack.enter_context(locked(os.path.join(state_folder(folder), "prune.lock"), deadline))
            except TimeoutError:
                raise
            except OSError:
                pass  # the disk may be full. Two pruners agree on what must stay, so the lock only saves work
        return _prune(folder, settings, deadline, keep, dry_run)


def _prune(folder: str, settings: Settings, deadline: float, keep: str, dry_run: bool) -> Pruned:
    # Were some left unread, the rules would only protect more of the others.
    dumps = survey(folder, deadline, remember=not dry_run)
    result = Pruned(dumps=len(dumps), size=sum(stored.size for stored in dumps))

    def is_over() -> bool:
        return result.dumps > settings.max_dumps or result.size > settings.max_bytes

    def remove(path: str, size: int, reason: str) -> bool:
        try:
            if not dry_run:
                os.unlink(path)
        except FileNotFoundError:
            return True
        except OSError as error:
            result.failed[path] = error.strerror or str(error)
            return False
        result.removed[path] = reason
        result.freed_bytes += size
        return True

    for path, size in _abandoned(folder):
        remove(path, size, "unfinished")
    ledger = Ledger.read(folder)
    keys = [destination.key for destination in destinations(settings)]
    delivered = {stored.id for stored in dumps if ledger.is_delivered(stored.id, keys)}
    for stored in _expendable(dumps, delivered):
        if not is_over():
            break
        path = stored.failure.path
        if path != keep and remove(path, stored.size, "delivered" if stored.id in delivered else "repeat"):
            result.dumps, result.size = result.dumps - 1, result.size - stored.size
    if not dry_run:
        left = {stored.id for stored in dumps if stored.failure.path not in result.removed}
        for dump_id in {stored.id for stored in dumps} - left:
            ledger.forget(dump_id)
    result.is_over = is_over()
    return result


def _expendable(dumps: list[Stored], delivered: Collection[str]) -> list[Stored]:
    """The dumps that may go, in the order that they should: delivered repeats, the other delivered ones, repeats."""
    failures = [stored.failure for stored in dumps]
    protected = {first_failure(run).path for run in runs(failures, by_restart=False)}
    twins = {failure.trace: failure.fingerprint for failure in failures if failure.fingerprint}
    seen: set[str] = set()
    waiting: set[str] = set()
    ranked = []
    for stored in dumps:
        failure = stored.failure
        bug = failure.fingerprint or twins.get(failure.trace) or failure.trace
        if stored.id in delivered:
            ranked.append((0 if bug in seen else 1, stored))
        elif bug in waiting:
            ranked.append((2, stored))
        else:
            waiting.add(bug)
        seen.add(bug)
    return [stored for _, stored in sorted(ranked, key=lambda pair: pair[0]) if stored.failure.path not in protected]


def _abandoned(folder: str) -> list[tuple[str, int]]:
    """The files that a killed capture or reporter left half written, with their sizes."""
    found = []
    for name in filter(_OUR_PARTIAL_FILE.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if is_own_file(status) and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                found.append((path, status.st_size))
    return found
