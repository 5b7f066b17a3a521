"""Tells a webhook of each failed run, once, and again if the verdict changes or the run recovers.

Every node of a job may ask, and each may see other dumps. So lists in the dump folder hold the first failure and
the hangs of each verdict that was sent, as ID=OUTCOME, and a run is new if none of its dumps is on one.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Union

from segvcatch.delivery.destination import SendError
from segvcatch.delivery.retrying import Sender
from segvcatch.delivery.state import locked, state_folder, write_first
from segvcatch.delivery.webhook import Webhook
from segvcatch.format.digests import digest
from segvcatch.format.errors import DumpError
from segvcatch.jobs.results import Crash, Group, JobRun, Recovery, Triage
from segvcatch.phrases import count, listing
from segvcatch.report.triage.naming import ownership
from segvcatch.report.triage.printing import job_title
from segvcatch.store.bucket import is_url
from segvcatch.store.reading import read_bytes

_ATTEMPTS = 4
_PARTS_IN_A_MESSAGE = 3
_RETRACTED = "retracted"
_Sent = dict[str, set[str]]  # by dump, the outcomes that were told. Earlier releases noted none


@dataclass
class _News:
    lines: list[str]
    time: str
    marks: list[str]  # to note once it is sent


@dataclass
class _Failure:
    """A failed run, or the crashes of one bug that belong to no run."""

    lines: list[str]
    dumps: list[Crash]  # the one to look at comes first
    outcome: str | None = None  # of a run

    def news(self, sent: _Sent) -> _News | None:
        first, ids = self.dumps[0], list(map(_id, self.dumps))
        lines = [*self.lines, f"Full report: segvcatch symbolize {shlex.quote(first.path)}"]
        if self.outcome is None:
            new = [one for one in ids if one not in sent]
            return _News(lines, first.time, new) if new else None
        outcome, told = digest(self.outcome), {each for one in _standing(ids, sent) for each in sent[one]}
        if outcome in sent.get(ids[0], ()) or told & {outcome, ""}:
            return None
        hangs = (_id(one) for one in self.dumps if one.kind == "hang" and one.role)
        lines[0] = f"Correction of the earlier verdict. {lines[0]}" if told else lines[0]
        return _News(lines, first.time, [f"{one}={outcome}" for one in dict.fromkeys([ids[0], *hangs])])


@dataclass
class _Retraction:
    """A run that has not failed, though a verdict may have said so."""

    run: Recovery

    @property
    def dumps(self) -> list[Crash]:
        return self.run.dumps

    def news(self, sent: _Sent) -> _News | None:
        if not (told := _standing(map(_id, self.dumps), sent)):
            return None
        state = "went on, and has ended well" if self.run.has_ended else "is making progress again"
        line = f"Recovered: {self.run.title} {state}. The earlier verdict is withdrawn."
        return _News([line], self.dumps[-1].time, [f"{one}={_RETRACTED}" for one in told])


_Topic = Union[_Failure, _Retraction]


def _id(dump: Crash) -> str:
    return digest((dump.id, dump.pid))


def are_told(dumps: Iterable[tuple[str, int]], url: str, dump_folder: str) -> list[bool]:
    """For each dump's id and pid, whether a verdict that it is part of was sent, and has not been withdrawn."""
    sent = _read(_lists(Webhook(url).key, [], dump_folder))
    return [bool(_standing([digest(one)], sent)) for one in dumps]


def _standing(ids: Iterable[str], sent: _Sent) -> list[str]:
    return [one for one in ids if one in sent and _RETRACTED not in sent[one]]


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
    for topics in [[one for message in messages for one in message]] if in_one_message and messages else messages:
        deadline = time.monotonic() + timeout
        lists = _lists(webhook.key, topics, dump_folder)
        has_failure = any(isinstance(topic, _Failure) for topic in topics)
        if not (has_failure or in_one_message or _news(topics, lists)):  # most healthy runs never had a verdict
            continue
        try:
            with locked(lists, deadline):
                if not (new := _news(topics, lists)):
                    outcome.told_before += 1
                    continue
                if sender.gave_up:
                    raise SendError(sender.gave_up, "destination")
                sender.send(webhook.pack(_lines(new)), deadline)
                outcome.sent += 1
                marks = sorted(mark for news in new for mark in news.marks)
                # Each message has a list of its own, since a mounted bucket cannot append.
                if not write_first((f"{start}.{digest(marks)}" for start in lists), "\n".join(marks).encode()):
                    outcome.unrecorded = True
        except TimeoutError:
            outcome.problems.append("another process is still sending it")
        except SendError as error:
            outcome.problems.append(str(error))
    outcome.problems = [
        f"a verdict did not reach {webhook.label}: {problem}" for problem in dict.fromkeys(outcome.problems)
    ]
    return outcome


def _messages(result: Triage) -> Iterator[Sequence[_Topic]]:
    attempts: dict[object, list[_Failure]] = {}
    for index, job in enumerate(result.jobs):
        if not job.interrupted:
            attempts.setdefault((job.launcher, job.name) if job.attempts > 1 else index, []).append(_of_run(job))
    yield from attempts.values()
    yield from ([_Retraction(run)] for run in result.recoveries)
    for group in result.groups:
        if crashes := [crash for crash in group.crashes if crash.role is None and crash.kind == "crash"]:
            yield [_of_crashes(group, crashes[::-1])]


def _of_run(job: JobRun) -> _Failure:
    dumps = [job.first_failure, *(crash for crash in job.later_failures if crash.role != "survived")]
    about = f"{ownership(job.program, job.user)}{', is still running' * job.is_running}."
    return _Failure([job_title(job), about, job.summary], [*dumps, *job.earlier_dumps], job.outcome)


def _of_crashes(group: Group, crashes: list[Crash]) -> _Failure:
    who = f"Pid {crashes[0].pid}" if len(crashes) == 1 else f"{len(crashes):,} processes"
    hosts = listing(sorted({crash.host for crash in crashes if crash.host}))
    return _Failure([f"{who}{hosts and ' on '}{hosts}: crash, {group.event}", group.summary], crashes)


def _news(topics: Sequence[_Topic], lists: list[str]) -> list[_News]:
    sent = _read(lists)
    return list(filter(None, (topic.news(sent) for topic in topics)))


def _lines(new: Sequence[_News]) -> list[str]:
    """The latest comes first, since a long message is cut."""
    latest = sorted(new, key=lambda news: news.time, reverse=True)
    lines = [line for news in latest[:_PARTS_IN_A_MESSAGE] for line in (*news.lines, "")]
    left_out = len(new) - _PARTS_IN_A_MESSAGE
    return [*lines, f"And {count(left_out, 'earlier failure')}."] if left_out > 0 else lines[:-1]


def _lists(webhook_key: str, topics: Sequence[_Topic], dump_folder: str) -> list[str]:
    """How the names of the lists start, in each folder that may have some."""
    paths = (dump.path for topic in topics for dump in topic.dumps)
    folders = dict.fromkeys([*(os.path.dirname(os.path.abspath(p)) for p in paths if not is_url(p)), dump_folder])
    return [os.path.join(state_folder(folder), f"notified.{webhook_key}") for folder in folders]


def _read(lists: list[str]) -> _Sent:
    sent: _Sent = {}
    for path in (path for start in lists for path in glob.glob(f"{glob.escape(start)}*")):
        with contextlib.suppress(DumpError):
            for mark in read_bytes(path).decode(errors="replace").split():
                dump_id, _, outcome = mark.partition("=")
                sent.setdefault(dump_id, set()).add(outcome)
    return sent
