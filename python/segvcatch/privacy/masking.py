"""Recognizes secrets by their names and shapes, and masks them. csrc/dump/secrets.cpp does the same in the capture.

Each rule finds ranges of the original text, and each stretch that the ranges cover becomes one mask. So no rule can
hide a secret from another.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from segvcatch._settings import PREFIX, URL_SETTINGS
from segvcatch.privacy import secret_names as names
from segvcatch.privacy.secret_names import MASK

Range = tuple[int, int]


def _one_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, words))})"


# Each pattern starts only where a run of its characters starts, so that long text takes linear time.
_LABEL = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)(?:\\?["'])?(?:[ \t]*(?P<sign>[=:][=:>]*)[ \t]*|[ \t]+)""", re.ASCII
)
_QUOTED_VALUE = re.compile(
    r"""[bfr]?(?P<quote>["'])(?:(?P=quote){2})?(?P<value>(?:\\.|(?!(?P=quote)).)*)"""
    r"""|\\(?P<escaped>["'])(?P<inner>(?:(?!\\(?P=escaped)).)*)""",  # JSON within a JSON string
    re.DOTALL,
)
_BARE_VALUE = re.compile(rf"""(?:{_one_of(names.AUTHORIZATION_SCHEMES)} +)?[^ \t\n&"']+""", re.ASCII | re.IGNORECASE)
# The second form is a password with a slash, as AWS's have. Digits and a slash are a port and a path.
_USER_INFO = re.compile(
    rf"""://(?=([^ \t\n/]+|[^ \t\n/:@"']+:(?![0-9]+/)[^ \t\n@"']{{1,{names.LONGEST_URL_PASSWORD}}})@)"""
)
_TOKEN = re.compile(
    rf"(?<![\w-])(?:{_one_of(names.TOKEN_PREFIXES)}(?=[\w-]{{{names.TOKEN_CHARACTERS}}})"
    rf"|{_one_of(names.WEAK_TOKEN_PREFIXES)}(?=[\w-]*?[A-Za-z0-9]{{{names.TOKEN_CHARACTERS}}}))[\w-]+(?:\.[\w-]+)*",
    re.ASCII,
)
_INTRODUCED_TOKEN = re.compile(
    rf"{_one_of(names.TOKEN_INTRODUCTIONS)}([\w.~+/=-]{{{names.SHORTEST_INTRODUCED_TOKEN},}})", re.ASCII
)
_PEM_START = re.compile(names.PEM_START)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a flag, variable or key of this name probably holds a secret: `--hf-token` does, `max_tokens` not."""
    tail = name[-names.NAME_CHARACTERS :]
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", tail)]
    letters = "".join(words)
    if not words or name == names.WEBDATASET_KEY:
        return False
    if letters.endswith(names.NAME_ENDINGS) or any(part in letters for part in names.NAME_PARTS):
        return True
    if any(kind in names.SECRET_KEY_KINDS and word == "key" for kind, word in zip(words, words[1:])):
        return True
    return words[-1] in names.LAST_WORDS and not _is_data_key(name, words)


def _is_data_key(name: str, words: list[str]) -> bool:
    if len(words) < 2 or words[-1] != "key":
        return False
    if name.startswith("-") or name.endswith("KEY"):
        return len(words) == 2 and words[0] in names.DATA_KEY_KINDS
    return words[-2] in (*names.DATA_KEY_KINDS, *names.AMBIGUOUS_KEY_KINDS)


def known_secrets() -> list[str]:
    """The values of this process's secret variables. In the reporter, they are the job's."""
    values = {
        value.strip(" \t\r\n")
        for name, value in os.environ.items()
        if name == names.WEBHOOK_VARIABLE or (name != names.WORKING_DIRECTORY_VARIABLE and is_secret_name(name))
    }
    urls = (os.environ.get(PREFIX + name.upper(), "") for name in URL_SETTINGS)
    values.update(found.rpartition(":")[2] for url in urls for found in _USER_INFO.findall(url))
    # A path says where a secret is kept, and is none itself.
    return [value for value in values if len(value) >= names.SHORTEST_KNOWN_SECRET and not os.path.exists(value)]


def mask_text(text: str, known: Sequence[str], is_source: bool = False) -> str:
    """`text` with the `known` secrets, and each that can be recognized, replaced by ***.

    In source code, only a literal can be a secret: `key=len` is none.
    """
    ranges = [*_occurrences(text, known), *_shapes(text), *_labelled_values(text, is_source)]
    parts: list[str] = []
    done = 0
    for start, end in sorted(ranges):
        if start > done or not parts:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _occurrences(text: str, known: Sequence[str]) -> Iterator[Range]:
    for secret in known:
        start = -1
        while (start := text.find(secret, start + 1)) >= 0:
            yield start, start + len(secret)


def _shapes(text: str) -> Iterator[Range]:
    for pattern, group in ((_USER_INFO, 1), (_TOKEN, 0), (_INTRODUCED_TOKEN, 1)):
        yield from (match.span(group) for match in pattern.finditer(text))
    for start in (match.start() for match in _PEM_START.finditer(text)):
        if names.PEM_PRIVATE_KEY in text[start : start + names.PEM_HEADER_CHARACTERS]:
            yield start, len(text)


def _labelled_values(text: str, is_source: bool) -> Iterator[Range]:
    position = 0
    while label := _LABEL.search(text, position):
        name, sign, position = label["name"], label["sign"], label.end()
        is_flag = name.startswith("-")
        assigns = (is_flag or not sign.startswith("::")) if sign else is_flag and not text.startswith("--", position)
        if not (assigns and is_secret_name(name)):
            continue
        if quoted := _QUOTED_VALUE.match(text, position):
            start, position = quoted.span("value" if quoted["quote"] else "inner")
            if start < position:
                yield start, position
        elif bare := _BARE_VALUE.match(text, position):
            is_comparison = sign == "==" and label.end("sign") < position
            is_in_literal = is_flag or text.endswith(("?", "&"), 0, label.start())
            if not is_comparison and (is_in_literal or not is_source):
                position = bare.end()
                yield bare.span()
