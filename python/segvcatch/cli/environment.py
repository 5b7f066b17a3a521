"""The settings, for the commands that act on them."""

from __future__ import annotations

from segvcatch._settings import Settings, from_environment
from segvcatch.format.errors import UserError


def settings(*essential: str) -> Settings:
    """Raises UserError if one of the `essential` variables is bad. The import has already warned of the others."""
    found, problems = from_environment()
    for problem in problems:
        if problem.startswith(essential):
            raise UserError(problem.removesuffix("; using the default"))
    return found
