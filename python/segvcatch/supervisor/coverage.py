"""Finds out whether any Python below a supervised command was armed, so that `run` never covers nothing in silence."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from pathlib import Path

from segvcatch.outside.process_tree import children_by_parent, descendants
from segvcatch.report.terminal import warn

VARIABLE = "SEGVCATCH_SUPERVISOR"  # read by startup/_segvcatch_auto.py
_INTERPRETER = re.compile(rb"/(lib)?python[\d.]*[dmt]*(\.so[\d.]*)?$", re.MULTILINE)
_EXTENSION = b"/segvcatch/_native."
_CONDITIONS = "It must start without -S, keep the SEGVCATCH_ variables, and not have SEGVCATCH=0"


class Coverage:
    """Each Python that arms at its start sends a datagram to an abstract socket, which needs no file or permission."""

    def __init__(self) -> None:
        self.address = f"segvcatch-{os.urandom(8).hex()}"
        self._suspects: set[int] = set()
        self._has_warned = False
        self._socket: socket.socket | None = None  # None once there is nothing to find out, or no way to
        with contextlib.suppress(OSError):
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            listener.bind(f"\0{self.address}")
            self._socket = listener

    def _is_uncovered(self) -> bool:
        if self._socket:
            with contextlib.suppress(BlockingIOError):
                self._socket.recv(1, socket.MSG_DONTWAIT)
                self._stop()
        return self._socket is not None

    def _stop(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def check(self, child: int) -> bool:
        """Warns of a Python that has run unarmed since the last call. Returns whether another call could tell more."""
        if not self._is_uncovered():
            return False
        pythons = {}
        for pid in descendants(child, children_by_parent()):
            with contextlib.suppress(OSError):
                mappings = Path(f"/proc/{pid}/maps").read_bytes()
                if _EXTENSION in mappings and pid in self._suspects:  # it has imported segvcatch by itself
                    self._stop()
                    return False
                if _INTERPRETER.search(mappings):
                    pythons[pid] = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
        if pid := min(self._suspects & pythons.keys(), default=0):
            warn(
                f"{pythons[pid]} (pid {pid}) is running without segvcatch, so its crashes will not be caught. "
                f"Install segvcatch in that Python. {_CONDITIONS}."
            )
            self._has_warned = True
        self._suspects = set(pythons)
        return not self._has_warned

    def last_warning(self, has_failed: bool) -> str | None:
        """For when the command has ended."""
        is_due = self._is_uncovered() and (has_failed or not self._has_warned)
        self._stop()
        if not is_due:
            return None
        return (
            "no Python on this host was armed at its start, so only one that imports segvcatch was covered. "
            f"Install segvcatch in the Python that the command runs. {_CONDITIONS}."
        )
