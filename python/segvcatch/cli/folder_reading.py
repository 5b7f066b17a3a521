"""Reads the dumps of a folder for a command, with a progress bar."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from segvcatch.format.errors import DumpError
from segvcatch.format.model import Dump
from segvcatch.report.progress import ProgressBar
from segvcatch.store.skimming import skim_file


def skim_all(paths: Sequence[str], on_error: Callable[[str], object] | None = None) -> Iterator[tuple[Dump, str]]:
    """Each dump that can be read, with its path. `on_error` is told what is wrong with each other file."""
    with ProgressBar("Reading dumps", len(paths)) as bar:
        for path in paths:
            try:
                yield skim_file(path), path
            except DumpError as error:
                if on_error and os.path.lexists(path):  # else it was pruned, or its process ended, since it was listed
                    on_error(str(error))
            bar.advance()
