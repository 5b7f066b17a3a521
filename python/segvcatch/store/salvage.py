"""Finds the dump in a file that is not plain JSON: one that was re-encoded, pasted into other text, or cut off."""

from __future__ import annotations

import binascii
import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from segvcatch.format.limits import OtherKind, Unreadable
from segvcatch.format.model import FORMAT_VERSION
from segvcatch.store.cut_off import close_cut_off
from segvcatch.store.other_files import text_kind
from segvcatch.store.reading import parse_json
from segvcatch.store.unpacking import unpack

# A dump starts with format_version, or with the first of its keys if they were sorted.
_START = r'\{\s*"(?:format_version|breadcrumbs|capture|context|crash_info)"\s*:'
_OWN_KEYS = ("format_version", "crash_info")
# What logs, mail programs and pagers put before each line: quote marks, a time, a container's name, a line number.
_PREFIX = (
    r"(?m)^(?:[ \t]{0,8}> ?|\d{4}-\d\d-\d\dT[\d:.+Z-]{1,40} (?:std(?:out|err) [FP] )?"
    r"|[\w.-]{1,80} {1,40}\| |\[[\w/.:-]{1,200}\]:? | {0,8}\d{1,9}\t){1,8}"
)
_COLOUR = r"\x1b\[[\d;]*m"
_CUT_TOO_EARLY = "it is cut off before any information about the crash"
_MAX_STARTS = 8
_MAX_WRAPPINGS = 3


def salvage(data: bytes, wrappings: int = 0) -> dict[str, Any]:
    text = decode_text(unpack(data))
    if not text.strip():
        raise Unreadable("the file is empty")
    if re.match(r'\s*\{\s*"(?:journal_version|entry)"', text):
        raise Unreadable("it is a journal, which holds many dumps; name one as JOURNAL#ID, as `segvcatch list` does")
    try:
        whole = parse_json(text)
    except ValueError:
        whole = None
    if isinstance(whole, list) and len(whole) == 1:  # as `jq --slurp` leaves it
        whole = whole[0]
    if isinstance(whole, dict):
        return whole
    if isinstance(whole, list):
        raise OtherKind("it is a JSON list; if it lists dumps, save each in a file of its own")
    inner = whole.encode(errors="replace") if isinstance(whole, str) else _from_base64(text)
    if inner and wrappings < _MAX_WRAPPINGS:
        return salvage(inner, wrappings + 1)
    return _find_in_text(text)


def decode_text(data: bytes) -> str:
    """A character that a cut has split is dropped. A byte that is not UTF-8 is kept as the format keeps it."""
    try:
        text = codecs.getincrementaldecoder(json.detect_encoding(data))("surrogateescape").decode(data)
    except UnicodeError:
        raise OtherKind("it is not JSON in UTF-8, UTF-16 or UTF-32") from None
    return text.rstrip("\0\x1a")  # a crashed disk leaves zeros at the end, and DOS its end mark


def _from_base64(text: str) -> bytes | None:
    if text.lstrip().startswith(("eyJ", "ewo", "H4sI")) and re.fullmatch(r"[\w+/=\s]+", text, re.ASCII):
        try:
            return binascii.a2b_base64(text)
        except binascii.Error:
            return None
    return None


def _cleaned_versions(text: str) -> Iterator[str]:
    """`text`, and then `text` with more and more of what pasting does to it undone."""
    yield text
    if "\x1b" in text:
        yield (text := re.sub(_COLOUR, "", text))
    if "&quot;" in text or "&#34;" in text:
        import html

        yield (text := html.unescape(text))
    if "\xa0" in text:
        yield (text := text.replace("\xa0", " "))
    if "\u201c" in text and '"format_version"' not in text:
        yield (text := text.replace("\u201c", '"').replace("\u201d", '"'))
    unprefixed, count = re.subn(_PREFIX, "", text)
    if count:
        yield unprefixed


def _find_in_text(text: str) -> dict[str, Any]:
    longest: tuple[int, str] | None = None  # of the candidates that end too soon: how far it parses, and its text
    for version in _cleaned_versions(text):
        for _, start in zip(range(_MAX_STARTS), re.finditer(_START, version)):
            # JSON has no line break within a string, so dropping them all repairs lines that a terminal wrapped.
            rest = version[start.start() :]
            candidate = rest.replace("\r", "").replace("\n", "")
            try:
                document = _first_value(candidate)
            except json.JSONDecodeError as error:
                reach = len(candidate) if error.msg.startswith("Unterminated") else error.pos
                if longest is None or reach > longest[0]:
                    longest = reach, _end_of_paste(rest)
                continue
            if all(key in document for key in _OWN_KEYS):
                return document
    if longest:
        return _from_cut_off(longest[1])
    if re.fullmatch(r'\s*\{\s*(?:"\w*"?\s*)?', text):
        raise Unreadable(_CUT_TOO_EARLY)
    if '"module_offset"' in text or '"crash_info"' in text:
        raise Unreadable("it is part of a dump whose start is missing")
    raise text_kind(text)


def _first_value(text: str) -> dict[str, Any]:
    try:
        document = parse_json(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        if '"format_version"' in text[error.pos :]:
            raise Unreadable("it holds more than one dump; save each in a file of its own") from None
        document = parse_json(text[: error.pos])
    return document if isinstance(document, dict) else {}


def _end_of_paste(text: str) -> str:
    """`text` up to the fence that closes it, if any, as one line."""
    return (
        re.split(r"\n[ \t>]*(?:```|~~~|\{code\}|\{noformat\})", text, maxsplit=1)[0].replace("\r", "").replace("\n", "")
    )


def _from_cut_off(text: str) -> dict[str, Any]:
    closed, kept = close_cut_off(text)
    try:
        document = parse_json(closed)
    except json.JSONDecodeError as error:
        near = closed[max(error.pos - 20, 0) : error.pos + 20]
        raise Unreadable(f"its JSON is damaged: {error.msg.lower()} near {near!a}") from None
    if not isinstance(document, dict) or not document.get("crash_info"):
        if isinstance(document, dict) and document.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            return document
        raise Unreadable(_CUT_TOO_EARLY)
    document.setdefault("format_version", FORMAT_VERSION)  # it follows crash_info where the keys were sorted
    crash = document["crash_info"]
    if isinstance(crash, dict) and (crash.get("type") == "" or crash.get("crashing_thread", 0) is None):
        document.setdefault("event", {"kind": "snapshot"})  # without its event, it would pass for a crash
    note = {"stage": "read", "message": f"the dump is cut off after {kept:,} characters, and the rest is missing"}
    if isinstance(errors := document.setdefault("soft_errors", []), list):
        errors.insert(0, note)
    return document
