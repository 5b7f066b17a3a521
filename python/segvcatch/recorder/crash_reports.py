"""Runs the reporter for a crashing process, in a fork that has its modules loaded already."""

from __future__ import annotations

import contextlib
import importlib
import os
import time

from segvcatch import reporter
from segvcatch.recorder import workers
from segvcatch.recorder.packets import Connection, Packet

# What the reporter imports only once it needs them.
_LATE_MODULES = (
    "encodings.utf_8_sig",
    "segvcatch.symbols.stages",
    "segvcatch.symbols.packages.managers",
    "segvcatch.diagnosis.fault.decoding",
)
_MAX_SECONDS = 86400  # the largest SEGVCATCH_TIMEOUT


class CrashReports:
    """`prefix` is that of the Python whose packages the recorder has."""

    def __init__(self, prefix: str, reaper: workers.Reaper) -> None:
        self._prefix, self._reaper = prefix, reaper
        self._workers: dict[Connection, int] = {}
        self._unloaded = list(_LATE_MODULES)

    @property
    def are_running(self) -> bool:
        return bool(self._workers)

    def load_next_module(self) -> bool:
        """One at a time, since a process may be waiting for an answer. Returns whether there are more."""
        if self._unloaded:
            with contextlib.suppress(ImportError):
                importlib.import_module(self._unloaded.pop(0))
        return bool(self._unloaded)

    def start(self, connection: Connection, packet: Packet, delivers: bool) -> None:
        """Where this refuses, the collector starts an interpreter of its own."""
        start = time.monotonic()
        path, _, prefix = map(os.fsdecode, packet.body.partition(b"\0"))
        arguments = [path, packet.word(1), packet.word(2), packet.word(3)]
        seconds, environment = min(float(arguments[3]), _MAX_SECONDS), packet.environment(0)
        is_whole = len(packet.files) == 3 and seconds > 0 and connection not in self._workers
        if environment is None or not (is_whole and prefix == self._prefix and _has_our_files(connection.pid)):
            connection.send("refused")
            return

        def work() -> None:
            with contextlib.suppress(OSError):
                os.chdir(f"/proc/{connection.pid}/cwd")
            reporter.main(arguments, start, delivers)

        if connection.send("taken"):  # or the collector has given up on us
            self._workers[connection] = workers.fork(work, environment, seconds + 1, packet.files[1:])

    def stop(self, connection: Connection) -> None:
        """The collector hangs up once it has the report, or when time or memory runs out."""
        if pid := self._workers.pop(connection, None):
            workers.kill(pid)
            self._reaper.add(pid)


def _has_our_files(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return all(
            os.readlink(f"/proc/{pid}/{link}") == os.readlink(f"/proc/self/{link}") for link in ("ns/mnt", "root")
        )
    return False
