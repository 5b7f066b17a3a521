"""Does the recorder's work on the dump folder, in threads that may hang, and goes to a spare folder if need be."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from segvcatch._settings import spare_folders
from segvcatch.recorder.loop import Callback, Loop
from segvcatch.store.folder import spares_in_use
from segvcatch.store.sharing import make_folders

Job = Callable[[str], object]  # takes the folder

_SLOW_SECONDS = 0.5  # after which nobody waits for the folder
_HUNG_SECONDS = 2  # and after which a spare folder takes over
_POLL_SECONDS = 1


class _Thread:
    """Runs jobs in order. `poll` runs whenever it has had none for a second."""

    def __init__(self, poll: Callback) -> None:
        self._jobs: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._poll = poll
        self._busy_since: float | None = None
        self._is_started = False
        self.submitted = self.finished = 0

    def submit(self, job: Callback) -> None:
        if not self._is_started:
            threading.Thread(target=self._run, daemon=True).start()
            self._is_started = True
        self.submitted += 1
        self._jobs.put(job)

    def busy_for(self, now: float) -> float:
        since = self._busy_since
        return 0 if since is None else now - since

    def _run(self) -> None:
        next_poll = 0.0
        while True:
            if time.monotonic() >= next_poll:
                self._do(self._poll)
                next_poll = time.monotonic() + _POLL_SECONDS
            with contextlib.suppress(queue.Empty):
                self._do(self._jobs.get(timeout=max(next_poll - time.monotonic(), 0)))
                self.finished += 1

    def _do(self, job: Callback) -> None:
        self._busy_since = time.monotonic()
        with contextlib.suppress(Exception):
            job()
        self._busy_since = None


def _poll(polls: list[Job], folders: list[str]) -> None:
    for poll, folder in itertools.product(polls, folders):
        with contextlib.suppress(OSError):
            poll(folder)


@dataclass(eq=False)
class _Write:
    job: Job
    done: Callable[[str | None], object]
    is_at_spare: bool = False


class Storage:
    """`note` hears once that the folder fails.

    Once a second, `polls` get the dump folder in its thread, and `spare_polls` the spare ones if those are in use.
    """

    def __init__(
        self, folder: str, loop: Loop, polls: list[Job], spare_polls: list[Job], note: Callable[[str], None]
    ) -> None:
        self.folder, self._loop, self._note = folder, loop, note
        self._main, self._spare = (
            _Thread(lambda: _poll(polls, [folder])),
            _Thread(lambda: _poll(spare_polls, spares_in_use())),
        )
        self._writes: list[_Write] = []
        self._trouble = ""
        self._has_told = False

    @property
    def is_hung(self) -> bool:
        return self._main.busy_for(time.monotonic()) > _HUNG_SECONDS

    @property
    def is_slow(self) -> bool:
        """Whether a write that is under way may take long yet."""
        now = time.monotonic()
        return any(
            (self._spare if one.is_at_spare else self._main).busy_for(now) > _SLOW_SECONDS for one in self._writes
        )

    @property
    def has_writes(self) -> bool:
        return bool(self._writes)

    @property
    def is_idle(self) -> bool:
        return all(thread.finished == thread.submitted for thread in (self._main, self._spare))

    def write(self, job: Job, done: Callable[[str | None], object]) -> None:
        """`done` gets the folder in which `job` raised no OSError, or None."""
        self._writes.append(write := _Write(job, done))
        if self.is_hung:
            self._turn_to_spare(write, "does not answer")
        else:
            self._main.submit(partial(self._try_main, write))

    def in_main_folder(self, job: Job) -> None:
        """Whenever it answers. Nothing follows from the result."""
        self._main.submit(partial(job, self.folder))

    def in_spare_folders(self, job: Job) -> None:
        def in_each() -> None:
            for folder in spares_in_use():
                with contextlib.suppress(OSError):
                    job(folder)

        if self._spare.submitted:
            self._spare.submit(in_each)

    def everywhere(self, job: Job) -> None:
        self.in_main_folder(job)
        self.in_spare_folders(job)

    def check(self) -> None:
        """Call it often while there are writes."""
        if self._writes and self.is_hung:
            for write in list(self._writes):
                self._turn_to_spare(write, "does not answer")
        if self._writes and self._spare.busy_for(time.monotonic()) > _HUNG_SECONDS:
            for write in [one for one in self._writes if one.is_at_spare]:
                self._finish(write, None)

    def _try_main(self, write: _Write) -> None:
        try:
            make_folders(self.folder)
            write.job(self.folder)
        except OSError as error:
            self._loop.post(partial(self._turn_to_spare, write, f"cannot be written ({error.strerror or error})"))
        else:
            self._loop.post(partial(self._finish, write, self.folder))

    def _turn_to_spare(self, write: _Write, trouble: str) -> None:
        if write in self._writes and not write.is_at_spare:
            write.is_at_spare, self._trouble = True, trouble
            if self._spare.busy_for(time.monotonic()) <= _HUNG_SECONDS:
                self._spare.submit(partial(self._try_spares, write))

    def _try_spares(self, write: _Write) -> None:
        for folder in spare_folders():
            with contextlib.suppress(OSError):
                os.makedirs(folder, 0o700, exist_ok=True)
                if folder != self.folder and folder in spares_in_use():
                    write.job(folder)
                    return self._loop.post(partial(self._finish, write, folder))
        return self._loop.post(partial(self._finish, write, None))

    def _finish(self, write: _Write, folder: str | None) -> None:
        if write not in self._writes:
            return
        self._writes.remove(write)
        if folder != self.folder and not self._has_told:
            self._has_told = True
            instead = f"{folder} is used meanwhile" if folder else "nothing is recorded meanwhile"
            self._note(f"the dump folder {self.folder} {self._trouble}; {instead}")
        write.done(folder)
