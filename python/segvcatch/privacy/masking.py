"""Masks the secrets in a text. csrc/dump/secrets.cpp does the same in the capture.

Each rule finds ranges of the original text, and each stretch that the ranges cover becomes one mask. So no rule can
hide a secret from another.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from segvcatch._settings import PREFIX, URL_SETTINGS
from segvcatch.privacy import secret_names as names
from segvcatch.privacy.labels import Range, is_secret_name, labelled_values
from segvcatch.privacy.secret_names import MASK


def _one_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, words))})"


# A pattern is compiled only once a text has a part of it, since a process waits for the reporter to start. Each starts
# only where a run of its characters starts, so that long text takes linear time.
# The second form is a password with a slash, as AWS's have, or one that was cut short. Digits and a slash are a port
# and a path.
_USER_INFO = (
    rf"""://(?=([^ \t\n/]+(?=@)|[^ \t\n/:@"']+:(?![0-9]+/)[^ \t\n@"']{{1,{names.LONGEST_URL_PASSWORD}}}"""
    rf"""(?:(?=@)|(?<={re.escape(names.CUT_MARK)})\Z)))"""
)
_TOKEN = (
    rf"(?a)(?<![\w-])((?:{_one_of(names.TOKEN_PREFIXES)}(?=[\w-]{{{names.TOKEN_CHARACTERS}}})"
    rf"|{_one_of(names.WEAK_TOKEN_PREFIXES)}(?=[\w-]*?[A-Za-z0-9]{{{names.TOKEN_CHARACTERS}}}))[\w-]+(?:\.[\w-]+)*)"
)
_INTRODUCED_TOKEN = rf"(?a){_one_of(names.TOKEN_INTRODUCTIONS)}([\w.~+/=-]{{{names.SHORTEST_INTRODUCED_TOKEN},}})"
_SHAPES = (
    (("://",), _USER_INFO),
    ((*names.TOKEN_PREFIXES, *names.WEAK_TOKEN_PREFIXES), _TOKEN),
    (names.TOKEN_INTRODUCTIONS, _INTRODUCED_TOKEN),
)

# A terminal's escape sequence, as it is or as a repr spells it: a control sequence, one with a string, or another.
_SPELLED = _one_of(names.ESCAPE_SPELLINGS)
_BELL = rf"\x07|\\{{1,8}}{_one_of(names.BELL_SPELLINGS)}"
_ESCAPE = rf"(?:\x1b|\\{{1,8}}{_SPELLED})"
_SEQUENCE = (
    rf"(?:{_ESCAPE}\[|\\e\[|\x9b)[0-?]*[ -/]*[@-~]"
    rf"|{_ESCAPE}[\]PX^_](?P<string>(?:(?!{_ESCAPE}|{_BELL})[^\n])*)"
    rf"(?:{_BELL}|\x1b\\|(?P<slashes>\\{{1,8}}){_SPELLED}(?P=slashes){{2}})"
    rf"|{_ESCAPE}(?:[()][0-~]|[0-Z\]-~])"
)
_SEQUENCE_STARTS = ("\x1b", "\x9b", "\\e[", *(f"\\{spelling}" for spelling in names.ESCAPE_SPELLINGS))


def known_secrets() -> tuple[str, ...]:
    """The values of this process's secret variables. In the reporter, they are the job's."""
    values = {
        os.environ[name].strip(" \t\r\n")
        for name in os.environ
        if name == names.WEBHOOK_VARIABLE or (name != names.WORKING_DIRECTORY_VARIABLE and is_secret_name(name))
    }
    urls = (os.environ.get(PREFIX + name.upper(), "") for name in URL_SETTINGS)
    values.update(found.rpartition(":")[2] for url in urls if "@" in url for found in re.findall(_USER_INFO, url))
    # A path says where a secret is kept, and is none itself.
    return tuple(value for value in values if len(value) >= names.SHORTEST_KNOWN_SECRET and not os.path.exists(value))


def mask_text(text: str, known: Sequence[str], is_source: bool = False) -> str:
    """`text` with the `known` secrets, and each that can be recognized, replaced by ***."""
    has_escapes = "\x1b" in text or "\x9b" in text or "\\" in text
    ranges = _secrets_among_escapes(text, known, is_source) if has_escapes else _secrets(text, known, is_source)
    parts: list[str] = []
    done = 0
    for start, end in sorted(ranges):
        if start > done or not parts:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _secrets_among_escapes(text: str, known: Sequence[str], is_source: bool) -> Iterator[Range]:
    """An escape sequence may stand within a secret or be all that parts it from a word, so both readings count."""
    pieces, blanked = [], []
    starts, shifts = [0], [0]  # where each piece starts once the sequences are gone, and how far it has moved
    done = 0
    for sequence in re.finditer(_SEQUENCE, text) if any(map(text.__contains__, _SEQUENCE_STARTS)) else ():
        start, end = sequence.span()
        pieces.append(text[done:start])
        string = " " * (sequence.start("string") - start) + sequence["string"] if sequence["string"] else ""
        blanked += [pieces[-1], string.ljust(end - start)]
        starts.append(starts[-1] + start - done)
        shifts.append(end - starts[-1])
        done = end
    for start, end in _secrets("".join([*pieces, text[done:]]), known, is_source):
        yield start + shifts[bisect_right(starts, start) - 1], end + shifts[bisect_right(starts, end - 1) - 1]
    yield from _secrets(re.sub(r"\\[nrt]", "  ", "".join([*blanked, text[done:]])), known, is_source)


def _secrets(text: str, known: Sequence[str], is_source: bool) -> Iterator[Range]:
    for secret in known:
        start = -1
        while (start := text.find(secret, start + 1)) >= 0:
            yield start, start + len(secret)
    for parts, pattern in _SHAPES:
        if any(map(text.__contains__, parts)):
            yield from (match.span(1) for match in re.finditer(pattern, text))
    start = -1
    while (start := text.find(names.PEM_START, start + 1)) >= 0:
        if names.PEM_PRIVATE_KEY in text[start : start + names.PEM_HEADER_CHARACTERS]:
            yield start, len(text)
    yield from labelled_values(text, is_source)
