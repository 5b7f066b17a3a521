"""Reads a recorder's journal as dumps. docs/dump-format.md describes its lines.

A verdict reads thousands of journals, most of whose lines are outdated. So the lines are sorted by their start alone,
and each is parsed only when it is needed. Damage is therefore found, and noted, as the dumps are made.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, TypeVar, get_args

from segvcatch.format import limits
from segvcatch.format.base import Record
from segvcatch.format.codec import FieldError, decode
from segvcatch.format.digests import digest
from segvcatch.format.errors import ContentError, DumpError
from segvcatch.format.file_names import IN_JOURNAL, id_in_name, is_dump_name, is_journal, pid_in_name
from segvcatch.format.job import identify
from segvcatch.format.journal import PROCESS_LINE, ProcessEntry
from segvcatch.format.journal_values import End, MemoryHistory
from segvcatch.format.limits import Unreadable
from segvcatch.format.model import Dump, SoftError
from segvcatch.format.times import seconds, time_text
from segvcatch.privacy.masking import known_secrets
from segvcatch.store import process_dumps
from segvcatch.store.journal_head import (
    JournalHead,
    check_is_journal,
    head_of,
    is_beat,
    member,
    parse_line,
    split_lines,
)
from segvcatch.store.liveness import running_journals
from segvcatch.store.reading import Document, as_dump_errors, from_document, read_bytes
from segvcatch.store.records import is_running_here

__all__ = ["Journal", "JournalHead", "is_journal", "parse_journal", "read_journal", "running_journals"]

R = TypeVar("R", bound=Record)

CUT_OFF = "the journal is cut off, so how its last processes ended is not known"
DAMAGED = "the journal is damaged, and only its whole entries are read"
_ENTRIES = {name.encode(): name for name in get_args(ProcessEntry)}
_FALLBACKS = 3  # how many of a process's entries of one kind are tried, where the latest are damaged
_IS_CHILD = re.compile(rb'"watch":\{[^{}]*"role":"child"')
_IS_IDLE = re.compile(rb'"watch":\{[^{}]*(?:\{[^{}]*\}[^{}]*){0,20}?"idle":true')
_IS_SERVING = b'"serving":true'
_HAS_NO_FILE = re.compile(rb'[^{]*\{[^{]*\{"file":null')
_IS_NO_FAILURE = re.compile(rb'(?:[^{]*\{){4}"kind":"(?:snapshot|terminated|hang)"')
_BRIEF_ID = re.compile(rb'(?:[^{]*\{){3}"format_version":1,"id":"([0-9a-f]{32})"')
_WATCH = b'"watch":{'


@dataclass
class Entries:
    """One process's lines, by their index in the journal."""

    number: int
    lines: dict[str, list[int]] = field(default_factory=dict)  # by entry, oldest first

    def last(self, entry: str) -> int:
        return self.lines[entry][-1] if entry in self.lines else -1


class Brief(NamedTuple):
    id: str
    file: str | None  # the whole dump's name, in the journal's folder
    document: Document


def parse_journal(data: bytes, path: str) -> Journal:
    """Raises DumpError if this is no journal at all, or past a limit."""
    with as_dump_errors(path):
        check_is_journal(lines := split_lines(data))
        return Journal(head_of(lines, path), lines)


def read_journal(path: str) -> Journal:
    """From a file or a bucket."""
    return parse_journal(read_bytes(path), path)


class Journal(JournalHead):
    def __init__(self, head: JournalHead, lines: list[bytes]) -> None:
        super().__init__(**vars(head))
        self.notes: list[str] = []
        self.has_listed_folder = False  # what it has given then rests on other files
        self.processes: dict[int, Entries] = {}
        # A reader may put its own in place of this, which raises ContentError.
        self.decode: Callable[[Document, str], Dump] = partial(from_document, known=known_secrets())
        self._lines = lines
        self._checked_from, self._last_damage = len(lines), -1
        self._sort_lines()

    @property
    def head(self) -> JournalHead:
        return JournalHead(**{each.name: getattr(self, each.name) for each in fields(JournalHead)})

    @cached_property
    def file_names(self) -> dict[str, str]:
        """By dump id, the whole dumps that the journal names. They may be gone since."""
        briefs = (brief for process in self.processes.values() for brief in self.briefs(process, _HAS_NO_FILE))
        return {brief.id: brief.file for brief in briefs if brief.file}

    @property
    def files(self) -> set[str]:
        return set(self.file_names)

    @property
    def may_have_ranks(self) -> bool:
        """It parses nothing."""
        lines = (self._lines[one.last("identity")] for one in self.processes.values() if "identity" in one.lines)
        return any(b'"rank"' in line for line in lines)

    def dumps(
        self, is_running: bool, idle_children: bool = True, is_there: Callable[[str], bool] = os.path.isfile
    ) -> Iterator[tuple[str, Dump]]:
        """Each brief, and for each process one dump of how it ended or where it stands, with their paths.

        The processes that ended come first, in that order. `is_running` is about the recorder. Without
        `idle_children`, an idle child that is no server gives only a crash or an exception.
        `is_there` finds a brief's whole dump.
        """
        for process in self.in_order():
            is_wanted = idle_children or not self._is_idle_child(process)
            if is_wanted or "dump" in process.lines:
                yield from self.dumps_of(process, is_running, is_there, only_failures=not is_wanted)

    def in_order(self) -> list[Entries]:
        """The processes in the order of their ends, and then those that have none."""
        return sorted(self.processes.values(), key=lambda one: ("end" not in one.lines, one.last("end")))

    def dumps_of(
        self,
        process: Entries,
        is_running: bool,
        is_there: Callable[[str], bool] = os.path.isfile,
        only_failures: bool = False,
    ) -> Iterator[tuple[str, Dump]]:
        """The briefs of one process, oldest first, and then the dump of its end or of its last state."""
        has_dump_of_end = False
        for brief in self.briefs(process, _IS_NO_FAILURE if only_failures else None):
            is_failure = (member(brief.document, "event", dict) or {}).get("kind", "crash") in ("crash", "exception")
            if (is_failure or not only_failures) and (dump := self.brief_dump(process, brief)):
                if dump.event.kind != "hang" and (end := self.end(process)) and _is_of_end(dump, end):
                    dump.event.end_time, has_dump_of_end = time_text(seconds(end.time) or 0), True
                file = brief.file and os.path.join(os.path.dirname(self.path), brief.file)
                yield file if file and is_there(file) else self.path_of(dump.id), dump
        if not (has_dump_of_end or only_failures) and (dump := self.process_dump(process, is_running)):
            yield self.path_of(dump.id), dump

    def news(self) -> list[tuple[int, bool, list[str], list[str]]]:
        """What changes only when a process fails, recovers or ends, and not with its state."""
        some = (one for one in self.processes.values() if "dump" in one.lines or "end" in one.lines)
        return sorted((one.number, "end" in one.lines, self.ids(one), sorted(self.resumed(one))) for one in some)

    def path_of(self, dump_id: str) -> str:
        return f"{self.path}{IN_JOURNAL}{dump_id}"

    def id_of(self, process: Entries) -> str:
        """Of the dump of its end or of its last state. It stays the same while the process lives, and after."""
        return digest((self.id, process.number))

    def ids(self, process: Entries) -> list[str]:
        """Those that its dumps may have, found without making the dumps."""
        crash = (self.end(process) or End()).id
        matches = (_BRIEF_ID.match(self._lines[index]) for index in process.lines.get("dump", ()))
        ids = [*(match[1].decode() for match in matches if match), *(one.id for one in self.briefs(process, _BRIEF_ID))]
        return [*dict.fromkeys(ids), crash or self.id_of(process)]

    def find(self, dump_id: str) -> Dump:
        """The dump whose id starts so. Raises DumpError."""
        processes = [one for one in self.processes.values() if any(id_.startswith(dump_id) for id_ in self.ids(one))]
        is_open = any("end" not in process.lines and self.id_of(process).startswith(dump_id) for process in processes)
        is_running = is_open and bool(running_journals([self]))
        dumps = (dump for process in processes for _, dump in self.dumps_of(process, is_running))
        found = [dump for dump in dumps if dump.id.startswith(dump_id)]
        if len(found) != 1:
            problem = f"{len(found)} dumps have an id that starts so" if found else "the journal has no such dump"
            raise DumpError(f"{self.path_of(dump_id)}: {problem}; `segvcatch list` shows what it has")
        return found[0]

    def values(self, process: Entries, entry: str, most: int | None = _FALLBACKS) -> Iterator[Document]:
        """What is whole among the latest entries of this kind, the latest first."""
        return self._values_at(process.lines.get(entry, [])[::-1][:most])

    def _values_at(self, indexes: list[int]) -> Iterator[Document]:
        for index in indexes:
            if (value := member(parse_line(self._lines[index]) or {}, "value", dict)) is None:
                self._note(DAMAGED)
            else:
                yield value

    def briefs(self, process: Entries, unwanted: re.Pattern[bytes] | None = None) -> list[Brief]:
        """Oldest first. Lines that start with `unwanted` are not parsed."""
        found: dict[str, Brief] = {}
        indexes = process.lines.get("dump", [])[::-1]
        for value in self._values_at([one for one in indexes if not (unwanted and unwanted.match(self._lines[one]))]):
            document, name = member(value, "dump", dict) or {}, member(value, "file", str) or ""
            if re.fullmatch("[0-9a-f]{32}", dump_id := member(document, "id", str) or ""):
                is_ours = is_dump_name(name.removesuffix(".gz"))
                found.setdefault(dump_id, Brief(dump_id, name if is_ours else None, document))
            else:
                self._note(DAMAGED)
        return list(found.values())[::-1]

    def resumed(self, process: Entries) -> set[str]:
        """The ids of its hangs that ended."""
        return {member(value, "id", str) or "" for value in self.values(process, "resumed", None)}

    def end(self, process: Entries) -> End | None:
        """None if it has not ended, or if that entry is damaged."""
        for value in self.values(process, "end", 1):
            if (end := self._record(End, value)) and "how" in value and seconds(end.time):
                return end
            self._note(DAMAGED)
        return None

    def memory(self, process: Entries) -> MemoryHistory | None:
        return next(filter(None, (self._record(MemoryHistory, one) for one in self.values(process, "memory"))), None)

    def last_state(self, process: Entries) -> Dump | None:
        """Its identity and its latest state as they were recorded, with no id and no kind of event."""
        for identity in self.values(process, "identity"):
            for state in chain(self.values(process, "state"), [{}]):
                try:
                    return self.decode(process_dumps.merged(identity, state), self.path)
                except ContentError:
                    self._note(DAMAGED)
        self._note(DAMAGED)
        return None

    def _sort_lines(self) -> None:
        processes, match_line = self.processes, PROCESS_LINE.match
        dumps = 0
        for index, line in enumerate(self._lines):
            if match := match_line(line):
                entry, number = _ENTRIES.get(match[1]), int(match[2])
            elif is_beat(line):
                continue
            else:
                entry, number = self._odd_line(index)
            if entry:
                if not (process := processes.get(number)):
                    process = processes[number] = Entries(number)
                process.lines.setdefault(entry, []).append(index)
                dumps += entry == "dump"
                if not line.endswith(b"}") and index < len(self._lines) - 1:
                    self._note(DAMAGED)
        if dumps + len(processes) > limits.MAX_JOURNAL_DUMPS:
            raise Unreadable(
                f"it has more than {limits.MAX_JOURNAL_DUMPS:,} processes and dumps, the limit for a journal"
            )
        last = self._lines[-1]
        if not ((is_beat(last) or len(self._lines) == 1) and parse_line(last)):
            self._note(CUT_OFF)
            if (match := match_line(last)) and (entry := _ENTRIES.get(match[1])) and not parse_line(last):
                self._forget_last(processes[int(match[2])], entry)

    def _forget_last(self, process: Entries, entry: str) -> None:
        """A torn entry is no damage: the recorder may be writing it just now."""
        process.lines[entry].pop()
        if not process.lines[entry]:
            del process.lines[entry]
        if not process.lines:
            del self.processes[process.number]

    def _odd_line(self, index: int) -> tuple[str | None, int]:
        """The header, damage, or an entry that another program has written out again in its own way."""
        document = parse_line(self._lines[index]) or {}
        if "journal_version" in document:
            if index and document.get("id") != self.id:
                raise Unreadable("it holds more than one journal; save each in a file of its own")
        elif document.get("entry") in _ENTRIES.values() and type(document.get("process")) is int:
            return document["entry"], document["process"]
        elif index < len(self._lines) - 1:
            self._note(DAMAGED)
        return None, 0

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _record(self, kind: type[R], value: Document) -> R | None:
        try:
            return decode(kind, value)
        except FieldError:
            self._note(DAMAGED)
            return None

    def _is_idle_child(self, process: Entries) -> bool:
        if "identity" not in process.lines or "state" not in process.lines:
            return False
        identity, state = self._lines[process.last("identity")], self._lines[process.last("state")]
        is_idle = _IS_IDLE.match(state, start := state.find(_WATCH)) and state.find(_IS_SERVING, start) < 0
        return bool(is_idle and _IS_CHILD.match(identity, identity.rfind(_WATCH)))

    def brief_dump(self, process: Entries, brief: Brief) -> Dump | None:
        try:
            dump = self.decode(brief.document, self.path)
        except ContentError:
            self._note(DAMAGED)
            return None
        if dump.event.kind == "hang" and dump.id in self.resumed(process):
            dump.event.resumed = True
        if dump.job.host is None:  # the recorder has usually done it
            identify(dump)
        return dump

    def _has_file(self, dump: Dump) -> bool:
        self.has_listed_folder = True
        with contextlib.suppress(OSError, ValueError):
            names = os.listdir(os.path.dirname(self.path) or os.curdir)
            return any(pid_in_name(name) == dump.pid and dump.id.startswith(id_in_name(name) or "") for name in names)
        return False

    def process_dump(self, process: Entries, is_running: bool) -> Dump | None:
        """Of its end or of its last state. None where the journal cannot tell which, or a file has that end."""
        end = self.end(process)
        if (end is None and (self.is_closed or "end" in process.lines)) or not (dump := self.last_state(process)):
            return None
        dump.id = self.id_of(process)
        if end:
            process_dumps.set_end(dump, end)
            if end.how == "crash" and self._has_file(dump):
                return None
        elif is_running or is_running_here(dump):
            if DAMAGED in self.notes and self._may_have_lost_end(process) and not is_running_here(dump):
                return None
            dump.event.kind = "running"
        elif not self._has_beat() or self._may_have_lost_end(process):
            return None
        else:
            dump.event.kind, dump.event.end_time = "killed", None
        process_dumps.set_time(dump, (end and seconds(end.time)) or self.last_time, self.memory(process))
        dump.soft_errors += (SoftError("read", note) for note in self.notes if not (note == CUT_OFF and is_running))
        identify(dump)
        return dump

    def _has_beat(self) -> bool:
        """One that was closed has a single beat, at its end. With none, this is a copy of it that was cut off."""
        return any(is_beat(line) and parse_line(line) for line in reversed(self._lines))

    def _may_have_lost_end(self, process: Entries) -> bool:
        """Whether any line since its last state is damaged. Each line is looked at once, from the last one back."""
        since = max(process.last("state"), process.last("identity"))
        if CUT_OFF in self.notes:  # a torn last entry is no damage
            self._checked_from = min(self._checked_from, len(self._lines) - 1)
        while self._last_damage < 0 and self._checked_from > since:
            self._checked_from -= 1
            document = parse_line(self._lines[self._checked_from]) or {}
            owner = self.processes.get(member(document, "process", int))
            is_entry = document.get("entry") in _ENTRIES.values() and owner and "identity" in owner.lines
            # What fills a gap from one string to another leaves valid JSON.
            if document.get("entry") == "end" and not seconds(
                member(member(document, "value", dict) or {}, "time", str)
            ):
                is_entry = False
            if not (is_entry or document.get("entry") == "beat"):
                self._last_damage = self._checked_from
                self._note(DAMAGED)
        return self._last_damage >= since


def _is_of_end(dump: Dump, end: End) -> bool:
    event = dump.event
    if end.how == "signal":
        return event.kind == "terminated" and not event.has_handler and (event.signal or "SIGTERM") == end.signal
    return end.how == "crash" and dump.is_crash
