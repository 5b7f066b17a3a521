"""A line that counts the work which keeps a user waiting."""

from __future__ import annotations

import contextlib
import math
import shutil
import sys
import time

from segvcatch.format.printable import printable
from segvcatch.phrases import clip, size
from segvcatch.report.terminal import is_terminal

PATIENCE_SECONDS = 0.3  # work that ends sooner shows nothing
REDRAW_SECONDS = 0.1


class ProgressBar:
    """A context manager. It draws on stderr if that is a terminal, and erases its line at the end.

    `total` is None where it is unknown. With `in_bytes`, amounts show as sizes.
    """

    def __init__(self, label: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        self._label, self._total, self._in_bytes = label, total, in_bytes
        self._done, self._is_drawn = 0, False
        self._draw_at = time.monotonic() + PATIENCE_SECONDS if is_terminal(sys.stderr) else math.inf

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_drawn:
            self._draw("")

    def advance(self, amount: int = 1) -> None:
        self.update(self._done + amount)

    def update(self, done: int, total: int | None = None, label: str | None = None) -> None:
        """Say how much is done. A `total` or `label` replaces the one before."""
        self._done, self._total, self._label = done, total or self._total, label or self._label
        if time.monotonic() >= self._draw_at:
            self._draw_at, self._is_drawn = time.monotonic() + REDRAW_SECONDS, True
            amounts = [size(one) if self._in_bytes else f"{one:,}" for one in (done, self._total) if one is not None]
            self._draw(f"{printable(self._label)}: {' of '.join(amounts)}")

    def _draw(self, text: str) -> None:
        # A line that wraps could not be erased.
        text = clip(text, shutil.get_terminal_size().columns - 1)
        with contextlib.suppress(OSError):
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
