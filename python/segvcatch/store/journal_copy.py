"""Makes the copy of a journal that may leave the machine. Each entry is written anew from the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from segvcatch.format.codec import encode
from segvcatch.format.journal import Stalls, beat_line, header_line, process_line
from segvcatch.format.model import Dump
from segvcatch.format.times import time_text
from segvcatch.privacy.sending import for_sending, mask, record_for_sending
from segvcatch.store.journals import Entries, Journal
from segvcatch.store.process_dumps import split


def journal_for_sending(journal: Journal, is_running: bool, name_of: Callable[[Dump], str]) -> bytes:
    """`name_of` gives the name that a whole dump has at the destination."""
    header: dict[str, Any] = {"id": journal.id, "run": mask(journal.run), "time": time_text(journal.started)}
    header |= {name: getattr(journal, name) for name in ("host", "boot_id", "pid_namespace", "pid", "start_ticks")}
    header |= {"copy": True, "lost": not (is_running or journal.is_closed)}
    lines = [line for process in journal.in_order() for line in _lines(journal, process, is_running, name_of)]
    return b"".join(
        [header_line(header), *lines, beat_line(time_text(journal.last_time), Stalls({}), journal.is_closed)]
    )


def _lines(journal: Journal, process: Entries, is_running: bool, name_of: Callable[[Dump], str]) -> Iterator[bytes]:
    number, end = process.number, journal.end(process)
    # The copy shows no damage, so a process whose end may be lost in some must not look killed there.
    if (end or journal.process_dump(process, is_running)) and (dump := journal.last_state(process)):
        identity, state = split(encode(for_sending(dump, keep_memory=False)))
        yield from (process_line("identity", number, identity), process_line("state", number, state))
        if memory := journal.memory(process):
            yield process_line("memory", number, encode(record_for_sending(memory)))
    for brief in journal.briefs(process):
        if dump := journal.brief_dump(process, brief):
            copy = for_sending(dump, keep_memory=False)
            yield process_line("dump", number, {"file": brief.file and name_of(copy), "dump": encode(copy)})
    if end:
        yield process_line("end", number, encode(record_for_sending(end)))
