"""Tells a webhook of each failed run, once.

Every node of a job may ask, and each may see other dumps. So lists in the dump folder hold the first failure of each
run that was sent, and a run is new if none of its dumps is on one.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from segvcatch.delivery.destination import SendError
from segvcatch.delivery.retrying import Sender
from segvcatch.delivery.state import locked, state_folder, write_first
from segvcatch.delivery.webhook import Webhook
from segvcatch.format.errors import DumpError
from segvcatch.jobs.results import Crash, Group, JobRun, Triage
from segvcatch.phrases import count, listing
from segvcatch.report.triage.printing import job_title
from segvcatch.store.bucket import is_url
from segvcatch.store.reading import read_bytes

_ATTEMPTS = 4
_PARTS_IN_A_MESSAGE = 3


@dataclass
class _Failure:
    """A failed run, or the crashes of one bug that belong to no run."""

    lines: list[str]
    dumps: list[Crash]  # the one to look at comes first
    is_run: bool

    def new_ids(self, sent_ids: set[str]) -> set[str]:
        """Empty if there is nothing new to tell."""
        ids = [hashlib.sha256(ascii((dump.id, dump.pid)).encode()).hexdigest()[:32] for dump in self.dumps]
        if self.is_run:
            return {ids[0]} if sent_ids.isdisjoint(ids) else set()
        return set(ids) - sent_ids


@dataclass
class Notified:
    sent: int = 0
    told_before: int = 0
    unrecorded: bool = False  # no folder could be written, so what was sent will be sent again
    problems: list[str] = field(default_factory=list)


def notify(result: Triage, url: str, dump_folder: str, timeout: float, *, in_one_message: bool = False) -> Notified:
    """Send a message for each job, with its failed attempts, and for each bug outside jobs.

    `timeout` is the seconds that one message may take. The list is kept in `dump_folder` where the dumps' own folder
    cannot take it.
    """
    webhook, outcome = Webhook(url), Notified()
    sender = Sender(webhook.send, _ATTEMPTS)
    messages = list(_messages(result))
    for failures in [[one for message in messages for one in message]] if in_one_message and messages else messages:
        deadline = time.monotonic() + timeout
        lists = _lists(webhook.key, failures, dump_folder)
        try:
            with locked(lists, deadline):
                sent_ids = _ids_in(lists)
                if not (new := [failure for failure in failures if failure.new_ids(sent_ids)]):
                    outcome.told_before += 1
                    continue
                if sender.gave_up:
                    raise SendError(sender.gave_up, "destination")
                sender.send(webhook.pack(_lines(new)), deadline)
                outcome.sent += 1
                ids = sorted({id_ for failure in new for id_ in failure.new_ids(sent_ids)})
                # Each message has a list of its own, since a mounted bucket cannot append.
                if not write_first((f"{start}.{ids[0]}" for start in lists), "\n".join(ids).encode()):
                    outcome.unrecorded = True
        except TimeoutError:
            outcome.problems.append("another process is still sending it")
        except SendError as error:
            outcome.problems.append(str(error))
    outcome.problems = [
        f"a verdict did not reach {webhook.label}: {problem}" for problem in dict.fromkeys(outcome.problems)
    ]
    return outcome


def _messages(result: Triage) -> Iterator[list[_Failure]]:
    attempts: dict[object, list[_Failure]] = {}
    for index, job in enumerate(result.jobs):
        attempts.setdefault((job.launcher, job.name) if job.attempts > 1 else index, []).append(_of_run(job))
    yield from attempts.values()
    for group in result.groups:
        if crashes := [crash for crash in group.crashes if crash.role is None and crash.kind == "crash"]:
            yield [_of_crashes(group, crashes[::-1])]


def _of_run(job: JobRun) -> _Failure:
    dumps = [job.first_failure, *(crash for crash in job.later_failures if crash.role != "survived")]
    return _Failure([job_title(job), job.summary], dumps, is_run=True)


def _of_crashes(group: Group, crashes: list[Crash]) -> _Failure:
    who = f"Pid {crashes[0].pid}" if len(crashes) == 1 else f"{len(crashes):,} processes"
    hosts = listing(sorted({crash.host for crash in crashes if crash.host}))
    return _Failure([f"{who}{hosts and ' on '}{hosts}: crash, {group.event}", group.summary], crashes, is_run=False)


def _lines(failures: Sequence[_Failure]) -> list[str]:
    """The latest comes first, since a long message is cut."""
    latest = sorted(failures, key=lambda failure: failure.dumps[0].time, reverse=True)
    lines = [
        line
        for failure in latest[:_PARTS_IN_A_MESSAGE]
        for line in (*failure.lines, f"Full report: segvcatch symbolize {shlex.quote(failure.dumps[0].path)}", "")
    ]
    left_out = len(failures) - _PARTS_IN_A_MESSAGE
    return [*lines, f"And {count(left_out, 'earlier failure')}."] if left_out > 0 else lines[:-1]


def _lists(webhook_key: str, failures: Sequence[_Failure], dump_folder: str) -> list[str]:
    """How the names of the lists start, in each folder that may have some."""
    paths = (dump.path for failure in failures for dump in failure.dumps)
    folders = dict.fromkeys([*(os.path.dirname(os.path.abspath(p)) for p in paths if not is_url(p)), dump_folder])
    return [os.path.join(state_folder(folder), f"notified.{webhook_key}") for folder in folders]


def _ids_in(lists: list[str]) -> set[str]:
    ids: set[str] = set()
    for path in (path for start in lists for path in glob.glob(f"{glob.escape(start)}*")):
        with contextlib.suppress(DumpError):
            ids.update(read_bytes(path).decode(errors="replace").split())
    return ids
