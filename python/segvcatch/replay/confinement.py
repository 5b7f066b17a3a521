"""Keeps a replay's Python code from acting outside its folder. The kernel does the same for native code.

A replay runs the job's statements with other data and with some left out, which nobody has asked for. So this guards
against accidents, and not against code that means harm.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FrameType
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# How many of each event's first arguments are paths that it changes.
_CHANGES_PATHS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), 1),
    **{"shutil.rmtree": 1, "sqlite3.connect": 1, "os.rename": 2, "os.link": 2},
}
_CONNECTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_REACHES_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.kill", "os.killpg")
# Libraries run tools such as ldconfig or a compiler, and these parts of the standard library run their own.
_STARTS_HELPERS = ("/ctypes/", "/multiprocessing/", "/platform.py", "/uuid.py", "-packages/")


def confine(folder: str) -> None:
    standard_library = sysconfig.get_path("stdlib")

    def check_path(path: Any) -> None:
        if isinstance(path, int) or path is None:
            return
        real = os.path.realpath(os.fsdecode(path))
        is_device = real.startswith(("/dev/", "/proc/")) and not real.startswith("/dev/shm/")
        # multiprocessing removes its own files at once.
        if not (is_device or real.startswith((f"{folder}/", "/dev/shm/pym-"))):
            raise PermissionError(f"a replay may not change {real}")

    def is_asked_by_library(frame: FrameType | None) -> bool:
        while frame and not any(part in frame.f_code.co_filename for part in _STARTS_HELPERS):
            if not frame.f_code.co_filename.startswith((standard_library, "<frozen ")):
                return False
            frame = frame.f_back
        return True

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            check_path(arguments[0])
        elif event in _CHANGES_PATHS and not (event == "os.mkdir" and os.path.isdir(arguments[0])):
            for path in arguments[: _CHANGES_PATHS[event]]:
                check_path(path)
        elif event in _CONNECTS and arguments[1] is not None:
            if not isinstance(arguments[1], str) or arguments[1].startswith("\0"):
                raise PermissionError("a replay may not use the network")
            check_path(arguments[1])
        elif event in _REACHES_PROCESSES and not is_asked_by_library(sys._getframe(1)):
            raise PermissionError("a replay may not start or signal other programs")

    sys.addaudithook(audit)
