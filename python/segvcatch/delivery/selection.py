"""Chooses the dumps that become events in an issue tracker, where 511 victims would bury the one culprit.

A reporter sees only its own dump, and a recorder only its host's. What the others of its run have sent, it learns from
a list in the dump folder. That folder may be its own, so only the first ranks speak for a run's victims.
docs/uploading.md gives the rules.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from segvcatch.delivery.outgoing import Outgoing, has_ranks_elsewhere
from segvcatch.delivery.state import identity, locked, state_folder
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.store.reading import read_bytes
from segvcatch.store.records import is_interrupt
from segvcatch.store.writing import replace_file

# "always" is sent, "cause" once for each bug of a run, "symptom" if nothing else of its run is, and "never" is not.
Weight = Literal["always", "cause", "symptom", "never"]

_REPORTING_RANKS = (None, 0, 1)  # two, since one of them may be the culprit, and have been killed
_SAME_FAILURE_SECONDS = 3600  # twice the longest default time-out of a collective
_LISTED_EVENTS = 1000
_LOCK_SECONDS = 2


class _Event(NamedTuple):
    id: str
    run: str
    bug: str  # empty for a symptom
    started: float
    time: float

    def is_of_same_failure(self, other: _Event) -> bool:
        """Restarts and reruns may have the same name, but their processes never live at the same time."""
        lives_overlap = self.started <= other.time and other.started <= self.time
        return self.run == other.run and lives_overlap and abs(self.time - other.time) <= _SAME_FAILURE_SECONDS


class Candidate(NamedTuple):
    id: str
    failure: Failure
    started: float
    weight: Weight

    @classmethod
    def of(cls, dump: Dump, path: str) -> Candidate:
        """As its own dump shows it, which must have been through `identify`."""
        failure = failure_of(dump, path)
        weight = "never" if dump.event.request or dump.event.resumed or is_interrupt(dump) else _weight(failure)
        return cls(identity(dump), failure, seconds(dump.process.armed_time) or -math.inf, weight)

    def by_own_reporter(self) -> Candidate:
        is_silent = self.weight == "symptom" and self.failure.rank not in _REPORTING_RANKS
        return self._replace(weight="never") if is_silent else self


def _weight(failure: Failure) -> Weight:
    stack, lineage = failure.stack, failure.lineage
    # A rank that lost a worker may be the only one that can tell of it, if the worker is not watched.
    is_victim = failure.is_victim and (failure.reaction != "child_died" or stack.is_launcher)
    waits = stack.collective or stack.may_be_in_collective or stack.waits_for_child or stack.is_launcher
    if (
        is_victim
        or failure.kind == "killed"
        or (failure.kind == "exited" and stack.is_launcher)
        or (failure.kind == "hang" and (waits or stack.is_idle or stack.is_service))
    ):
        return "symptom" if lineage.leader == lineage.process and not stack.is_launcher else "never"
    return "cause" if failure.kind in ("exception", "hang", "exited") else "always"


def causes_first(candidates: Sequence[Candidate], first_failures: set[str]) -> list[Candidate]:
    """Weigh the dumps of whole runs again, and put those first that say most."""

    def weighed(candidate: Candidate) -> Candidate:
        if candidate.failure.path in first_failures and candidate.weight != "always" and not candidate.failure.resumed:
            return candidate._replace(weight="cause")
        is_bystander = (candidate.failure.kind == "hang" or candidate.failure.is_victim) and candidate.weight == "cause"
        return candidate._replace(weight="symptom") if is_bystander else candidate

    def order(candidate: Candidate) -> tuple[bool, bool, bool, float]:
        failure = candidate.failure
        return failure.path not in first_failures, candidate.weight == "symptom", failure.is_victim, failure.time

    return sorted(map(weighed, candidates), key=order)


def candidates_of_host(some: Sequence[Outgoing], dumps: Sequence[tuple[str, Dump]]) -> list[Candidate]:
    """`some` of a journal's `dumps`, weighed by all of them."""
    from segvcatch.jobs.runs import first_failures

    failures = [failure_of(dump, path) for path, dump in dumps]
    candidates, firsts = [Candidate.of(one.dump, one.path) for one in some], first_failures(failures)
    if not has_ranks_elsewhere(dumps):
        return causes_first(candidates, firsts)
    # Every host has a first failure. Where that only follows from another host's, it has no more weight for being so.
    own = {one.path for one in failures if one.path in firsts and one.kind == "killed" and not one.is_victim}
    weighed = (one._replace(weight="cause") if one.failure.path in own else one.by_own_reporter() for one in candidates)
    return sorted(weighed, key=lambda one: (one.weight == "symptom", one.failure.time))


class Selection:
    """Decides for one destination. Unless it is to `remember`, it writes nothing."""

    def __init__(self, destination_key: str, remember: bool) -> None:
        self._key, self._remember = destination_key, remember
        self._sent: dict[str, _Event] = {}

    def takes(self, candidate: Candidate) -> bool:
        """Whether to send it. If so, it stands for its run from now on, even while it waits for another attempt."""
        failure, weight = candidate.failure, candidate.weight
        if weight == "never":
            return False
        if weight == "always" and (failure.kind != "crash" or not (failure.placement or failure.lineage.is_watched)):
            return True
        run = failure.placement.job if failure.placement else failure.lineage.leader
        bug = "" if weight == "symptom" else failure.fingerprint or failure.trace
        own = _Event(candidate.id, run, bug, candidate.started, failure.time)
        path = os.path.join(state_folder(os.path.dirname(os.path.abspath(failure.path))), f"events.{self._key}")
        with contextlib.ExitStack() as stack:
            if self._remember:
                with contextlib.suppress(TimeoutError):  # an event too many is better than none
                    stack.enter_context(locked([f"{path}.lock"], time.monotonic() + _LOCK_SECONDS))
            self._sent.update((sent.id, sent) for sent in _read(path))
            others = [sent for sent in self._sent.values() if sent.id != own.id and sent.is_of_same_failure(own)]
            if any(not bug or sent.bug == bug for sent in others):
                return weight == "always"
            self._sent[own.id] = own
            if self._remember:
                with contextlib.suppress(OSError):
                    replace_file(path, json.dumps(list(self._sent.values())[-_LISTED_EVENTS:]).encode(), for_group=True)
        return True


def _read(path: str) -> list[_Event]:
    try:
        rows = json.loads(read_bytes(path))
        return [_Event(str(id_), str(run), str(bug), float(start), float(end)) for id_, run, bug, start, end in rows]
    except (ValueError, TypeError, RecursionError):
        return []
