"""Waits for descriptors and for other threads. asyncio would add a third to the recorder's start-up and memory."""

from __future__ import annotations

import contextlib
import os
import queue
import selectors
from collections.abc import Callable

Callback = Callable[[], object]


class Loop:
    """`on_error` hears of each exception that a callback raises, and the loop goes on."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._selector = selectors.DefaultSelector()
        self._on_error = on_error
        self._posted: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._bell, self._ringer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._bell, self._run_posted)

    def watch(self, descriptor: int, on_readable: Callback) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def forget(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def post(self, callback: Callback) -> None:
        """For any thread: has the loop's thread call it."""
        self._posted.put(callback)
        with contextlib.suppress(BlockingIOError):
            os.write(self._ringer, b"\0")

    def run_once(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if self._selector.get_map().get(key.fd) is key:  # an earlier callback may have closed it
                self.call(key.data)

    def call(self, callback: Callback) -> None:
        try:
            callback()
        except Exception as error:
            self._on_error(error)

    def _run_posted(self) -> None:
        os.read(self._bell, 4096)
        for _ in range(self._posted.qsize()):  # what those post waits for its turn
            self.call(self._posted.get())
