"""The recorder of `segvcatch run`. It is a fork, so that a folder that hangs cannot keep the supervisor alive."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time

from segvcatch import _bundle
from segvcatch.format.protocol import MAX_PACKET_BYTES, address
from segvcatch.store.folder import spares_in_use

_BACKLOG = 4096
_SECONDS_TO_START = _SECONDS_TO_EXIT = 0.5
# The longest waits for the evidence to be stored, and then sent. After a success neither is likely to be needed.
_SECONDS_AFTER_FAILURE, _SECONDS_AFTER_SUCCESS = 15, 2


class SupervisedRecorder:
    """Make it before the command starts. If it cannot start, the first watched process starts one of its own."""

    def __init__(self, run: str, folder: str) -> None:
        self._folder = folder
        self._socket = socket.socket(socket.AF_UNIX)  # not connected, so nothing is awaited
        self._seconds: float = _SECONDS_TO_START
        with (
            contextlib.suppress(OSError, AttributeError),
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        ):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            listener.bind(address(run, os.fsencode(folder)))
            listener.listen(_BACKLOG)
            self._socket.close()
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._socket.connect(listener.getsockname())
            self._socket.send(b"supervisor -\n")
            self._pid = os.fork()
            if not self._pid:
                _become_recorder(listener.fileno(), run)
        self._wait_for(b"ready")  # a crash may come at once

    def wait_until_stored(self, status: int) -> list[str]:
        """For when the command has ended. Returns the folders that have its evidence, and that answer."""
        has_failed = status != 0
        self._seconds = _SECONDS_AFTER_FAILURE if has_failed else _SECONDS_AFTER_SUCCESS
        with contextlib.suppress(OSError):
            self._socket.send(b"ended %d\n" % has_failed, socket.MSG_NOSIGNAL)
        words, journal = self._wait_for(b"stored")
        folders = [] if words == b"stored 1" else [self._folder]
        return list(dict.fromkeys([*folders, *(spares_in_use() if os.path.dirname(journal) != self._folder else ())]))

    def wait_until_sent(self) -> None:
        is_exiting = self._wait_for(b"sent")[0] == b"sent 1"
        self._socket.close()
        # A container's first process may reap no orphans.
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        with contextlib.suppress(ChildProcessError):
            while is_exiting and not os.waitpid(self._pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(_SECONDS_TO_EXIT / 200)

    def _wait_for(self, answer: bytes) -> tuple[bytes, str]:
        deadline = time.monotonic() + self._seconds
        with contextlib.suppress(OSError):
            while (left := deadline - time.monotonic()) > 0:
                self._socket.settimeout(left)
                words, newline, body = self._socket.recv(MAX_PACKET_BYTES).partition(b"\n")
                if words == b"log":
                    print(body.decode(errors="replace"), end="", file=sys.stderr, flush=True)
                elif words.startswith(answer) or not newline:
                    return words, os.fsdecode(body)
        self._seconds = 0
        return b"", ""


def _become_recorder(listener: int, run: str) -> None:
    try:
        os.setsid()  # so that it sees the job's group being killed
        os.dup2(listener, 0)
        null = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(null, descriptor)
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if int(name) > 2:
                    os.close(int(name))
        _bundle.install()
        from segvcatch.recorder.server import main

        main(0, run, sys.prefix)
    finally:
        os._exit(0)
