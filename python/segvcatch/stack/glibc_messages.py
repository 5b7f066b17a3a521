"""Reads the message that glibc leaves when it aborts. Its formats differ between releases."""

from __future__ import annotations

import re

MAX_MESSAGE = 4096
_ASSERTION = r"(?s)Assertion [`'](.{1,500})' failed"
# From 2.37, glibc's own assertions: "Fatal glibc error: FILE:LINE (FUNCTION): assertion failed: CONDITION".
_GLIBC_ASSERTION = r"^Fatal glibc error: \S+:\d+ \(\w+\): assertion failed: (.+)"
# Before 2.26, malloc's complaint stands between the program's name and an address.
_OLD_WRAPPING = r"^\*\*\* Error in `.*': (.*): 0x[0-9a-f]+ \*\*\*"
_HEAP_DAMAGE = (
    r"(?m)^(Fatal glibc error: )?(\w*(free|alloc|chunk|consolidate|tcache)\w*( ?\(\))?:|double free or corruption"
    r"|corrupted (size|double-linked|top|unsorted)|invalid (fastbin|chunk)|break adjusted to free malloc space"
    r"|malloc assertion|(\S+: )?(\./)?(malloc|arena)\.c:\d)"
)


def heap_complaint(message: str) -> str | None:
    """What malloc found wrong with the heap, such as "free(): invalid pointer"."""
    if not (message := message[:MAX_MESSAGE].strip()):
        return None
    if wrapped := re.match(_OLD_WRAPPING, message):
        return wrapped[1]
    return message.partition("\n")[0] if re.search(_HEAP_DAMAGE, message) else None


def failed_condition(message: str) -> str | None:
    """The expression of an `assert` that failed. malloc's own count as damage to the heap."""
    message = message[:MAX_MESSAGE]
    match = re.search(_ASSERTION, message)
    if not match and not heap_complaint(message):
        match = re.match(_GLIBC_ASSERTION, message)
    return match[1] if match else None
