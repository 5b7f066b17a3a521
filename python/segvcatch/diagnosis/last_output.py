"""Picks the reason for an abort from the last output, and says how far to trust it."""

from __future__ import annotations

import re

from segvcatch.format.model import Dump
from segvcatch.phrases import clip, count

# A library prints its reason and aborts at once. Another handler may run between the two.
FRESH_MS = 2000
IMMEDIATE_MS = 100
# A message may end with a line or two of advice.
MESSAGE_LINES = 3
PANIC_LINES = 6
EVIDENCE_LINES = 4  # with their heading, all that the log's report shows
MAX_QUOTE = 200
_COLOR = r"\x1b\[[\d;?]*[A-Za-z]"
_PROGRESS = r"\d%\s*[|\[]|[|\]]\s*\d+(\.\d+)?%|\d ?(it/s|s/it|[kMG]i?B/s)|\bETA\b|^\W*\d+(\.\d+)?%\W*$"
_BOILERPLATE = (
    r"^note: run with|^thread caused non-unwinding panic|^Aborted\b|^Aborting\W*$|^terminate called (without|recurs)"
)
_ERROR = (
    r"(?i)error|fail|fatal|assert|abort|panic|cannot|can't|could ?n[o']t|unable|invalid|corrupt|unsupported|terminat"
    r"|not (found|supported|allowed|\w*safe)|out of|overflow|exhausted|mismatch|wrong|exception|impossible|^F\d{4} "
)


class LastOutput:
    def __init__(self, dump: Dump, is_from_logger: bool) -> None:
        """`is_from_logger` says that the function which aborts prints a message first."""
        self._is_from_logger = is_from_logger
        self._crash, job = dump.crash_info, dump.job
        lines = (line.strip() for line in re.sub(_COLOR, "", self._crash.last_output or "").split("\n"))
        self.lines = [line for line in lines if line and not _is_noise(line, job.rank)]
        has_peers = (job.rank is not None and job.world_size != 1) or dump.process.fork is not None
        self._is_shared = has_peers and self._crash.last_output_source == "stderr"

    @property
    def is_recent(self) -> bool:
        """Whether it may have come just before the crash. Only a file has a time."""
        age = self._crash.last_output_age_ms
        return self._crash.last_output_source != "stderr" or (age is not None and age <= FRESH_MS)

    @property
    def message(self) -> str:
        """The last few lines, if they are recent."""
        return "\n".join(self.lines[-MESSAGE_LINES:]) if self.is_recent else ""

    @property
    def error(self) -> str | None:
        """The line of `message` that reads like an error."""
        if not self.is_recent:
            return None
        # Rust puts the place on one line and the message on the next. A second panic only follows from the first.
        lines = self.lines[-PANIC_LINES:]
        for line, following in zip(lines, lines[1:]):
            if re.search(r" panicked at .*:$", line):
                return f"{line} {following}"
        error = next((line for line in reversed(self.lines[-MESSAGE_LINES:]) if re.search(_ERROR, line)), None)
        return error or self._logged

    @property
    def _logged(self) -> str | None:
        """The last line, however it reads, if a logger has only just written it. A logger may write elsewhere."""
        source, age = self._crash.last_output_source, self._crash.last_output_age_ms
        is_immediate = source == "stack" or (source == "stderr" and age is not None and age <= IMMEDIATE_MS)
        return self.lines[-1] if self._is_from_logger and is_immediate and self.lines else None

    @property
    def ending(self) -> str:
        """Ends a summary: with a quotation, or else with the full stop alone."""
        is_unwritten = self._crash.last_output_source == "stdout_buffer"
        line = self.error or (self.lines[-1] if self.message and not is_unwritten else None)
        if line is None:
            return "."
        quote = f'"{clip(line.removesuffix("."), MAX_QUOTE)}"'
        if self._is_shared:
            return f"; the log, which other processes share, ends with {quote}."
        if is_unwritten or not self.error:
            return f"; the last output, which may be unrelated, is {quote}."
        return f", after the message {quote}."

    @property
    def evidence(self) -> list[str]:
        """The lines that `ending` leaves out or cuts short."""
        lines = self.lines[-EVIDENCE_LINES:]
        if not lines or (len(lines) == 1 and lines[0].removesuffix(".") in self.ending):
            return []
        return [f"{self._heading}:", *(f"> {clip(line, 2 * MAX_QUOTE)}" for line in lines)]

    @property
    def _heading(self) -> str:
        source, age = self._crash.last_output_source, self._crash.last_output_age_ms
        if source == "stack":
            return "The aborting thread's last message"
        if source != "stderr":
            return f"This was printed to {(source or 'a stream').partition('_')[0]} at some time, and never flushed"
        if self.is_recent:
            return "The log's last lines"
        when = "of unknown age" if age is None else f"{count(age // 1000, 'second')} old"
        return f"The log's last lines are {when}, and may be unrelated"


def _is_noise(line: str, rank: int | None) -> bool:
    if (label := re.match(r"\[rank ?(\d{1,9})\]", line, re.IGNORECASE)) and rank not in (None, int(label[1])):
        return True
    return bool(re.search(_BOILERPLATE, line) or (re.search(_PROGRESS, line) and not re.search(_ERROR, line)))
