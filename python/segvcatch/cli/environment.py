"""Reads a command's settings and options, with the same parsers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from segvcatch._settings import Settings, from_environment
from segvcatch.format.errors import UserError

_Value = TypeVar("_Value")


def option(flag: str, text: str, parse: Callable[[object], _Value]) -> _Value:
    """Raises UserError, which names the flag, where `parse` raises ValueError."""
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{flag} {text!r} is not valid: {error}") from None


def settings(*essential: str) -> Settings:
    """Raises UserError if one of the `essential` variables is bad. The import has already warned of the others."""
    found, problems = from_environment()
    for problem in problems:
        if problem.startswith(essential):
            raise UserError(problem.removesuffix("; using the default"))
    return found
