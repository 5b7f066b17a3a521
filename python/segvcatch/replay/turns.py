"""Runs the job's threads one at a time: a thread keeps its turn through each line, native calls included.

No work is left out. A thread gives up its turn when it waits for another, and loses it if the process stands still.
"""

from __future__ import annotations

import _thread
import collections
import functools
import os
import sys
import threading
import time
from collections.abc import Collection
from types import FrameType
from typing import Any

from segvcatch.calls.packages import is_installed_file

_TURN_SECONDS = 0.005
_LOOK_SECONDS = 0.05
_IDLE_SHARE = 0.1  # of one processor
_WAITS = ("wait", "join", "_wait_for_tstate_lock", "_shutdown")
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


class _Turns:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._guard = _thread.allocate_lock()
        self._holder: int | None = None
        self._since = 0.0
        self._waiting: collections.deque[tuple[int, _thread.LockType]] = collections.deque()

    def take(self, may_pass_on: bool) -> None:
        own = _thread.get_ident()
        if self._holder == own and not (
            may_pass_on and self._waiting and time.monotonic() > self._since + _TURN_SECONDS
        ):
            return
        gate = _thread.allocate_lock()
        gate.acquire()
        with self._guard:
            self._waiting.append((own, gate))
            if self._holder in (None, own):
                self._pass_on()
        used, holder = time.process_time(), self._holder
        while not gate.acquire(timeout=_LOOK_SECONDS):
            with self._guard:
                is_still = time.process_time() - used < _LOOK_SECONDS * _IDLE_SHARE and holder == self._holder
                if is_still and self._waiting and self._waiting[0][0] == own:
                    self._pass_on()
                used, holder = time.process_time(), self._holder

    def give_up(self) -> None:
        with self._guard:
            if self._holder == _thread.get_ident():
                self._pass_on()

    def _pass_on(self) -> None:
        self._holder, gate = self._waiting.popleft() if self._waiting else (None, None)
        self._since = time.monotonic()
        if gate:
            gate.release()


def start(is_placebo: bool, library_files: Collection[str]) -> None:
    """Lines count in the job's files and in `library_files`. A placebo only slows the threads down as much."""
    turns = _Turns()
    os.register_at_fork(after_in_child=turns.reset)

    @functools.cache
    def is_traced(file: str) -> bool:
        return file in library_files or not (is_installed_file(file) or file.startswith((_OUR_FOLDER, "<string>")))

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if not is_placebo:
            turns.take(may_pass_on=event == "line")
        return on_line

    def at_end_of_thread(frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            turns.give_up()
        return at_end_of_thread

    def on_call(frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if is_traced(code.co_filename):
            return on_line
        frame.f_trace_lines = False
        if code.co_filename == threading.__file__ and code.co_name == "run":
            return at_end_of_thread
        if code.co_filename == threading.__file__ and code.co_name in _WAITS:
            turns.give_up()
        # The rest of the caller's line needs the turn again.
        return on_line if frame.f_back and is_traced(frame.f_back.f_code.co_filename) else None

    threading.settrace(on_call)
    sys.settrace(on_call)
