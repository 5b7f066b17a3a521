"""Closes JSON that ends too soon, keeping only what can be trusted."""

from __future__ import annotations

import re

from segvcatch.format import limits

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_FLAT_OBJECT = rf'\{{[^"{{}}\[\]]*(?:(?:{_STRING}|\[\])[^"{{}}\[\]]*)*\}}'  # most frames, in one step
# A string, with its colon if it is a key; a whole object; a quote that is never closed; a bracket; or a comma.
_TOKEN = rf'({_STRING})(\s*:)?|({_FLAT_OBJECT})|["{{}}\[\],]'
# Half a module or half a frame would be filled up with defaults, and give wrong names. Half a thread is still true.
_MAY_BE_PARTIAL: tuple[list[str], ...] = (
    [],
    ["crash_info"],
    ["threads", ""],
    ["system_info"],
    ["python"],
    ["process"],
    ["job"],
)


def close_cut_off(text: str) -> tuple[str, int]:
    """`text` up to its last whole value, with the open brackets closed; and how many of its characters that is."""
    closers: list[str] = []
    keys: list[str] = []  # under which each open bracket but the first stands
    trusted: list[bool] = []  # whether each open bracket, and all around it, may be closed early
    key, end, closing = "", 0, ""
    for token in re.finditer(_TOKEN, text, re.DOTALL):
        mark = token[0]
        if token[2]:
            key = token[1][1:-1]
            continue
        if mark == '"':
            break
        if mark in "{[":
            if closers:
                keys.append(key if closers[-1] == "}" else "")
            if len(closers) >= limits.MAX_DEPTH:
                raise limits.too_deep()
            trusted.append(all(trusted[-1:]) and (mark == "[" or keys in _MAY_BE_PARTIAL))
            closers.append("}" if mark == "{" else "]")
        elif mark in "}]":
            if len(closers) <= 1:
                return text[: token.end()], token.end()
            del closers[-1], keys[-1], trusted[-1]
        is_member = token[1] and closers[-1:] == ["}"] and _follows_colon(text, token.start())
        is_whole = mark in ",}]" or token[3] or is_member
        if is_whole and all(trusted[-1:]):
            end, closing = token.start() if mark == "," else token.end(), "".join(reversed(closers))
    return (text[:end] + closing if end else "{}"), end


def _follows_colon(text: str, position: int) -> bool:
    return text[max(position - 16, 0) : position].rstrip().endswith(":")
