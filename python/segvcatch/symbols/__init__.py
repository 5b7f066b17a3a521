"""Completes a dump with what the files on this machine, or those that the user names, can tell."""

from __future__ import annotations

from typing import TYPE_CHECKING

from segvcatch.symbols.options import Options

if TYPE_CHECKING:
    from segvcatch.format.model import Dump

__all__ = ["Options", "symbolize"]


def symbolize(dump: Dump, options: Options | None = None) -> None:
    """Add names, lines, inlined calls, source lines and packages to `dump`. Running it again loses nothing."""
    # Imported late, so that code that wants only `demangle` does not pay for the rest.
    from segvcatch.symbols.stages import run_stages

    run_stages(dump, options or Options())
