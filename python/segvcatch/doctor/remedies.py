"""Works out why a check failed here, and what to do about that cause."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path

_YAMA_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
_ANOTHER_FOLDER = "set SEGVCATCH_DIR to a folder that the job can write, and that outlives it."
_FOR_FOLDER_ERRORS = {
    errno.ENOSPC: "Free space there, as with `segvcatch prune`, or",
    errno.EDQUOT: "Raise your quota there, or",
    errno.EROFS: "Mount a writable volume there, or",
    errno.EACCES: "Give this user the right to write there, or",
}
_FOR_REPORTER_PROBLEMS = {
    "of memory": "Leave that much memory free, or raise the container's limit.",
    "memory was about to run out": "Leave more memory free, or raise the container's limit.",
    "in time": "Raise SEGVCATCH_TIMEOUT, and install with bytecode (uv's --compile-bytecode).",
    "could not start": "Let the job start another process: see `ulimit -u`, the cgroup's pids.max and seccomp.",
    "ModuleNotFoundError": "Install segvcatch again, with its dependencies.",
}


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


def _is_set(status_field: str) -> bool:
    rows = (row.partition(":") for row in _read("/proc/self/status").splitlines())
    return any(name == status_field and value.strip() != "0" for name, _, value in rows)


def for_folder(refusal: str) -> str:
    if os.strerror(errno.EFBIG).lower() in refusal.lower():
        return "Raise the limit on a file's size, `ulimit -f`."
    known = (advice for number, advice in _FOR_FOLDER_ERRORS.items() if os.strerror(number).lower() in refusal.lower())
    return f"{next(known, 'Repair that folder, or')} {_ANOTHER_FOLDER}"


def for_lost_crash(other_handlers: list[str]) -> str | None:
    if other_handlers:
        return f"Remove what handles {other_handlers[0]} before segvcatch, such as a preloaded sanitizer."
    return "Have the seccomp filter return an error, and not kill." if _is_set("Seccomp") else None


def for_hooks(state: str | None) -> str:
    if state == "off":
        return "Unset SEGVCATCH_HOOKS."
    if preloaded := os.environ.get("LD_PRELOAD"):
        return f"Try without LD_PRELOAD={preloaded}: a library that wraps sigaction can go round the hooks."
    return "Allow mprotect on libc's read-only pages, which SELinux or a seccomp filter may forbid."


def for_threads() -> str:
    if not os.path.exists("/proc/self/task"):
        return "Mount /proc."
    if _is_set("TracerPid"):
        return "Run without the debugger or strace, which holds the threads itself."
    if (scope := _read(_YAMA_SCOPE)) in ("2", "3"):
        return f"Yama's mode {scope} forbids ptrace: set kernel.yama.ptrace_scope to 1{' and reboot' * (scope == '3')}."
    if _is_set("Seccomp"):
        return "Allow ptrace and clone in the seccomp profile."
    return "Allow a process to trace its own threads; AppArmor, SELinux or an emulator may forbid it."


def for_reporter(problem: str) -> str:
    afterwards = "run `segvcatch symbolize` and `segvcatch upload` after a crash."
    advice = next((advice for phrase, advice in _FOR_REPORTER_PROBLEMS.items() if phrase in problem), None)
    return f"{advice} Until then, {afterwards}" if advice else afterwards.capitalize()
