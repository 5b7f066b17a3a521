"""A progress bar for work that keeps a user waiting."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from segvcatch.format.printable import printable
from segvcatch.report.terminal import is_terminal

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# Work that ends sooner shows no bar, and does not pay for importing rich.
PATIENCE_SECONDS = 0.3


class ProgressBar:
    """Drawn on stderr if that is a terminal, and erased at the end. Elsewhere it does nothing.

    with ProgressBar("Reading dumps", len(paths)) as bar:
        for path in paths:
            ...
            bar.advance()

    `total` is None where it is unknown. With `in_bytes`, amounts show as sizes.
    """

    def __init__(self, label: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        self._label, self._total, self._in_bytes = label, total, in_bytes
        self._done = 0
        self._show_at = time.monotonic() + PATIENCE_SECONDS if is_terminal(sys.stderr) else None
        self._shown: tuple[Progress, TaskID] | None = None

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._shown[0].stop()

    def advance(self, amount: int = 1) -> None:
        self.update(self._done + amount)

    def update(self, done: int, total: int | None = None, label: str | None = None) -> None:
        """Say how much is done. A `total` or `label` replaces the one before."""
        self._done, self._total, self._label = done, total or self._total, label or self._label
        if self._shown is None and self._show_at is not None and time.monotonic() >= self._show_at:
            self._shown = self._show()
        if self._shown:
            bar, task = self._shown
            bar.update(task, completed=done, total=self._total, description=printable(self._label))

    def _show(self) -> tuple[Progress, TaskID]:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn() if self._in_bytes else progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(printable(self._label), total=self._total, completed=self._done)
        bar.start()
        return bar, task
