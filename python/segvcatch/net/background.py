"""Runs calls on threads that can be abandoned.

A socket's time-out bounds one read. It does not bound a name look-up, a dead mount or a server that trickles.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def start(call: Callable[[], T]) -> Future[T]:
    """Run `call` on a thread that does not hold up the process's exit, as an executor's would."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # the job used up the threads that it may have
        run()
    return future


def call_within(seconds: float, call: Callable[[], T]) -> T:
    """The result of `call`. Raises TimeoutError, and leaves it running, if it takes longer than `seconds`."""
    if seconds > 0 and wait([future := start(call)], min(seconds, threading.TIMEOUT_MAX)).done:
        return future.result()
    raise TimeoutError
