"""Says a library's message once, though the last sentence and the evidence may each quote it."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.format.model import Dump, Finding
from segvcatch.phrases import short_message
from segvcatch.report.conclusion import verdict

MESSAGE, OUTPUT = "Message", "Last output"
# Output that is this much older than the crash may be about something else.
STALE_OUTPUT_MS = 10_000
# Shorter text may be part of another by chance.
MIN_QUOTE = 8
# What the C++ library prints before the message of an exception.
_TERMINATE, _WHAT = "terminate called after throwing", "what():"


def evidence(dump: Dump, finding: Finding) -> list[str]:
    """The finding's evidence, without the lines that only quote the last sentence or the whole message."""
    sentence, message = verdict(dump), _message(dump)

    def is_repeat(line: str) -> bool:
        quote = line.partition(": ")[2].strip('".…')
        return len(quote) >= MIN_QUOTE and (quote in sentence or message.startswith(quote))

    return [line for line in finding.evidence if not is_repeat(line)]


def all_quotes(dump: Dump) -> list[tuple[str, list[str]]]:
    """By label, the lines of the message and of the last output."""
    return _labelled(_lines(dump.crash_info.assertion or ""), _lines(dump.crash_info.last_output or ""))


def unquoted(dump: Dump, shown: Sequence[str] | None = None) -> list[tuple[str, list[str]]]:
    """The quotes that neither the last sentence nor `shown` holds. By default, all the findings are shown."""
    crash = dump.crash_info
    if crash.block:
        return []  # segvcatch itself raised the signal, so the job's last words are not about it
    if shown is None:
        shown = [line for finding in dump.findings for line in (finding.summary, *evidence(dump, finding))]
    said = "\n".join([verdict(dump), *shown])
    message = [line for line in _lines(_message(dump)) if not _is_in(line, said)]
    said += f"\n{crash.assertion or ''}"
    output = [
        line
        for line in _lines(crash.last_output or "")
        if not _is_in(line.strip().removeprefix(_WHAT), said) and not (crash.exception and line.startswith(_TERMINATE))
    ]
    if output and (age := crash.last_output_age_ms or 0) >= STALE_OUTPUT_MS:
        output.append(f"(printed {age // 1000:,} s before the crash)")
    return _labelled(message, output)


def _labelled(message: list[str], output: list[str]) -> list[tuple[str, list[str]]]:
    return [(label, lines) for label, lines in ((MESSAGE, message), (OUTPUT, output)) if lines]


def _message(dump: Dump) -> str:
    """Without the type of an exception, if the last sentence has that."""
    message, exception = (dump.crash_info.assertion or "").strip(), dump.crash_info.exception
    if exception and exception.type and exception.type in verdict(dump):
        return message.removeprefix(exception.type).removeprefix(": ")
    return message


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _is_in(line: str, said: str) -> bool:
    line = line.strip().removesuffix(".")
    if len(line) < MIN_QUOTE:
        return f'"{line}"' in said
    return line in said or short_message(line) in said
