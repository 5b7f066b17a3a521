"""The lines of a journal, which a recorder keeps for its host and run. docs/dump-format.md describes them.

Each line is a JSON object. Those about a process start alike, so that a reader parses only the ones that still count.
"""

from __future__ import annotations

import json
import re
from typing import Any, Literal, NamedTuple

VERSION = 1
PERIOD_SECONDS = 5  # between the writes of a steady job

# A later "identity", "state", "memory" or "end" takes the place of an earlier one. So does a "dump" with the same id.
# "resumed" has the id of a hang's dump.
ProcessEntry = Literal["identity", "state", "memory", "dump", "resumed", "end"]
# How a process ended: by "exit", "signal", "crash" or "kill"; by becoming another program ("exec"); or it only stopped
# being watched ("left").
How = Literal["exit", "signal", "crash", "kill", "exec", "left"]

PROCESS_LINE = re.compile(rb'\{"entry":"([a-z]{1,20})","process":(\d{1,12}),"value":')


def process_line(entry: ProcessEntry, process: int, value: bytes | dict[str, Any]) -> bytes:
    """`process` is its number in this journal. Bytes are a JSON object on one line."""
    text = value if isinstance(value, bytes) else _compact(value)
    return b'{"entry":"%s","process":%d,"value":%s}\n' % (entry.encode(), process, text)


def header_line(value: dict[str, Any]) -> bytes:
    return _compact({"journal_version": VERSION, **value}) + b"\n"


class Stalls(NamedTuple):
    """What a beat says of the host's progress."""

    stalled_ms: dict[str, int]  # for each job that has ranks here: for how long none of them has moved
    still_ms: int | None = None  # for how long nothing here has worked; None if there is only a launcher
    hung: bool = False  # a rank or a root here hangs


def beat_line(time: str, stalls: Stalls, is_last: bool) -> bytes:
    """Ends each write."""
    return _compact({"entry": "close" if is_last else "beat", "time": time, **stalls._asdict()}) + b"\n"


def _compact(value: dict[str, Any]) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
