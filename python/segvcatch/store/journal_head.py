"""Splits a journal into lines, and reads what its first and last lines say of its recorder."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from segvcatch.format import limits
from segvcatch.format.digests import digest
from segvcatch.format.journal import VERSION
from segvcatch.format.limits import Unreadable
from segvcatch.format.times import seconds
from segvcatch.store.reading import Document, NewerFormat, as_dump_errors, open_file, parse_json, read_bytes

_START = b'{"journal_version"'
_BEAT = re.compile(rb'"entry": ?"(?:beat|close)"')
_END_BYTES = 1 << 14  # at each end of the file, which hold its header and its last beat


@dataclass
class JournalHead:
    """Enough to tell a journal's run, and whether its recorder lives. It is small, where a Journal holds its file."""

    path: str
    id: str
    run: str  # the journal's own id, if its header is damaged
    host: str
    started: float
    last_time: float  # of the last beat
    is_closed: bool
    boot_id: str | None
    pid_namespace: int | None
    pid: int | None
    start_ticks: int | None
    is_locked: bool  # the recorder locks it for as long as it lives
    is_copy: bool  # it was uploaded, and is as of that moment
    is_lost: bool  # it is a copy, and its recorder was gone by then
    still_ms: int | None  # these two are the last beat's
    is_hung: bool


def split_lines(data: bytes) -> list[bytes]:
    """The lines in UTF-8, however the file was saved. Raises Unreadable."""
    if not data.startswith(_START):
        from segvcatch.store.salvage import decode_text
        from segvcatch.store.unpacking import unpack

        data = decode_text(unpack(data)).encode(errors="replace")
    if len(data) > limits.MAX_BYTES:
        raise limits.too_large()
    lines = data.split(b"\n", limits.MAX_JOURNAL_LINES)
    if len(lines) > limits.MAX_JOURNAL_LINES:
        raise Unreadable(f"it has more than {limits.MAX_JOURNAL_LINES:,} lines, the limit for a journal")
    return list(filter(None, map(bytes.strip, lines)))


def parse_line(line: bytes) -> Document | None:
    """None if it is damaged."""
    if line.startswith(b'{"entry":"end"') and line.count(b'"how":') > 1:  # what is left of two ends can read as one
        return None
    try:
        value = parse_json(line.decode(errors="surrogateescape")) if line.endswith(b"}") else None
    except (ValueError, Unreadable):
        return None
    return value if isinstance(value, dict) else None


def member(document: Document, key: str, kind: type) -> Any:
    """None unless it is of that kind."""
    return value if type(value := document.get(key)) is kind else None


def is_beat(line: bytes) -> bool:
    return bool(_BEAT.search(line, 0, 32))


def head_of(lines: list[bytes], path: str) -> JournalHead:
    """Raises Unreadable if the journal is of a later release."""
    header = (parse_line(lines[0]) if lines else None) or {}
    if (member(header, "journal_version", int) or 0) > VERSION:
        raise NewerFormat("it is a journal of a later segvcatch; upgrade with `pip install -U segvcatch`")
    beats = (parse_line(line) or {} for line in reversed(lines) if is_beat(line))
    beat = next((beat for beat in beats if seconds(member(beat, "time", str))), {})
    started = seconds(member(header, "time", str)) or 0
    if not re.fullmatch("[0-9a-f]{32}", own_id := member(header, "id", str) or ""):  # it goes into paths
        own_id = digest(own_id or os.path.basename(path))
    return JournalHead(
        path=path,
        id=own_id,
        run=member(header, "run", str) or own_id,
        host=member(header, "host", str) or "",
        started=started,
        last_time=seconds(beat.get("time")) or started,
        is_closed=beat.get("entry") == "close",
        boot_id=member(header, "boot_id", str),
        pid_namespace=member(header, "pid_namespace", int),
        pid=member(header, "pid", int),
        start_ticks=member(header, "start_ticks", int),
        is_locked=header.get("locked") is True,
        is_copy=header.get("copy") is True,
        is_lost=header.get("lost") is True,
        still_ms=member(beat, "still_ms", int),
        is_hung=beat.get("hung") is True,
    )


def check_is_journal(lines: list[bytes]) -> None:
    if not lines:
        raise Unreadable("the file is empty")
    if b'"journal_version"' not in lines[0] and not any(line.startswith(b'{"entry":') for line in lines):
        raise Unreadable("not a segvcatch journal: it has neither a header nor entries")


def holds_journal(data: bytes) -> bool:
    """Whatever the file is called."""
    if data.startswith((b'{"format_version"', _START)):
        return data.startswith(_START)
    try:
        return any(line.startswith((_START, b'{"entry":')) for line in split_lines(data)[:2])
    except Unreadable:
        return False


def read_head(path: str) -> JournalHead:
    """Reads only the two ends of a local file, where that will do. Raises DumpError."""
    with as_dump_errors(path):
        if os.path.isfile(path):
            with open_file(path) as file:
                header = file.readline(_END_BYTES)
                file.seek(max(os.fstat(file.fileno()).st_size - _END_BYTES, 0))
                lines = [line.strip() for line in [header, *file.read(2 * _END_BYTES).split(b"\n")]]
            if header.startswith(_START) and (head := head_of(lines, path)).last_time != head.started:
                return head
        check_is_journal(lines := split_lines(read_bytes(path)))
        return head_of(lines, path)
