"""The dumps that one run leaves."""

from __future__ import annotations

import contextlib
import os

from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import HEAD_BYTES, is_dump_name, pid_in_name
from segvcatch.jobs.fingerprint import trace
from segvcatch.pipeline import complete
from segvcatch.store.reading import load
from segvcatch.why.faults import Fault
from segvcatch.why.processes import is_running


class RunDumps:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._faults: dict[str, Fault] = {}

    def _crashes(self) -> list[str]:
        """A job may take snapshots too."""
        paths = []
        for name in sorted(filter(is_dump_name, os.listdir(self._folder))):
            with contextlib.suppress(OSError), open(path := os.path.join(self._folder, name), "rb") as file:
                paths += [path] * (b'"kind":"crash"' in file.read(HEAD_BYTES))
        return paths

    def is_dying(self) -> bool | None:
        """Whether the first process that crashed is still at it. None if there is none."""
        return next((is_running(pid_in_name(os.path.basename(path)) or 0) for path in self._crashes()), None)

    def first_crash(self, source: str, is_fresh: bool) -> tuple[str, Fault | None]:
        """To name the frames takes longer than most replays do, so unless it `is_fresh`, it may be an earlier one's."""
        dumps = {}
        for path in self._crashes():
            with contextlib.suppress(DumpError):
                dumps[path] = load(path)
        if not dumps:
            return "", None
        path, dump = min(dumps.items(), key=lambda pair: pair[1].time)
        key = f"{trace(dump)} {sum(thread.runs_python for thread in dump.threads) > 1}"
        if is_fresh or key not in self._faults:
            complete(dump)
            self._faults[key] = Fault(dump, source)
        return path, self._faults[key]
