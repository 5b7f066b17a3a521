"""What a thread is doing or waiting for, from its `wait` and its frames."""

from __future__ import annotations

import re
from typing import Literal

from segvcatch.format.model import Dump, Thread
from segvcatch.phrases import clip
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.places import library_frames, native_calls, python_frames

# "wake-up" is a condition, an event, a barrier or a semaphore: nobody holds those.
FutexKind = Literal["gil", "join", "import", "future", "queue", "wake-up", "lock"]

_FUTEX_WORDS: dict[FutexKind, str] = {
    "gil": "waiting for the GIL",
    "join": "waiting for a thread to end",
    "import": "waiting for another thread's import",
    "future": "waiting for a future's result",
    "queue": "waiting on a queue",
    "wake-up": "waiting to be woken",
    "lock": "waiting for a lock",
}
# By "installed path:function" of a Python frame. The first row that matches any frame of the wait counts.
_PYTHON_WAITS: tuple[tuple[FutexKind, str], ...] = (
    ("join", r"threading\.py:(join|_shutdown)$"),
    ("future", r"concurrent/futures/_base\.py:(result|exception|wait|as_completed)$|multiprocessing/pool\.py:wait$"),
    ("queue", r"(multiprocessing/)?queues?\.py:(get|put|join)$|concurrent/futures/thread\.py:_worker$"),
    ("wake-up", r"threading\.py:wait$"),
)
WAIT_FRAMES = 3  # as many as lie between a call such as Future.result() and the lock that it blocks on
_VERBS = (
    (r"p?readv?(64)?|recv\w+|getdents64", "reading"),
    (r"p?writev?(64)?|send\w+|f(data)?sync", "writing to"),
    (r"connect", "connecting to"),
    (r"flock|fcntl", "waiting for a lock on"),
    (r"open(at)?", "opening"),
    (r"accept4?", "waiting for a connection on"),
    (r"p?(poll|select6?)", "waiting on"),
)


def doing(dump: Dump, thread: Thread) -> str:
    """A few words, such as "waiting for a lock", "reading /data/x", "computing" or "in all_reduce".

    Empty if the dump does not tell, as a record does not.
    """
    wait = thread.wait
    if collective := collective_of(dump, thread):
        return f"in {collective}"
    if wait is None:
        return "computing" if thread.running else ""
    if kind := futex_kind(dump, thread):
        return _FUTEX_WORDS[kind]
    if waits_for_process(thread):
        return f"waiting for process {wait.owner_process} to end" if wait.owner_process else "waiting for a child"
    if target := io_target(thread):
        return f"{io_verb(thread) or f'blocked in {wait.system_call} on'} {target}"
    if re.search(r"sleep|select|pause|sigsuspend", wait.system_call):
        return "sleeping"
    if "poll" in wait.system_call:
        return "waiting for events"
    return f"blocked in {'system call ' * wait.system_call.isdigit()}{wait.system_call or 'a system call'}"


def waits_for_process(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.system_call in ("wait4", "waitid")


def io_verb(thread: Thread) -> str | None:
    """Such as "reading" or "writing to"."""
    name = thread.wait.system_call if thread.wait else ""
    return next((verb for calls, verb in _VERBS if re.fullmatch(calls, name)), None)


def io_target(thread: Thread) -> str | None:
    """The peer or the file that the thread is blocked on."""
    if not (wait := thread.wait) or not (wait.peer or wait.files):
        return None
    if len(wait.files) > 1:
        return "several descriptors"
    target = wait.peer or wait.files[0]
    unnamed = re.match(r"(pipe|socket):\[|anon_inode:", target)
    return f"a {unnamed[1] or 'descriptor'}" if unnamed else clip(target, 200)


def futex_kind(dump: Dump, thread: Thread) -> FutexKind | None:
    """None unless the thread is blocked on a futex."""
    wait = thread.wait
    if wait is None or wait.system_call != "futex":
        return None
    calls = native_calls(dump, thread)
    names = " ".join(call.function for call in calls if call.role == "runtime")
    owner = owner_of(dump, thread)
    if owner and owner.holds_gil and wait.has_timeout and not re.search(r"sem_|mutex_|rwlock_|join", names):
        return "gil"
    if "join" in names:
        return "join"
    if is_native_wait(dump, thread):
        return (
            "lock"
            if wait.owner_thread or re.search(r"(?i)lock(?!wait)|mutex", _waiting_names(dump, thread))
            else "wake-up"
        )
    frames = [f"{path}:{frame.function}" for path, frame in library_frames(thread.frames)[:WAIT_FRAMES]]
    if frames and frames[0].startswith("importlib/"):
        return "import"
    for kind, pattern in _PYTHON_WAITS:
        if any(re.match(pattern, frame) for frame in frames) and (kind == "join" or not wait.owner_thread):
            return kind
    # SimpleQueue is written in C, so only the line tells it from a lock.
    line = python_frames(thread.frames)[0].source_line or ""
    return "queue" if ".get(" in line and not wait.owner_thread else "lock"


def _waiting_names(dump: Dump, thread: Thread) -> str:
    """The run-time's functions at the top of the stack, and the function that called them."""
    calls = native_calls(dump, thread)
    caller = next((index for index, call in enumerate(calls) if call.role != "runtime"), len(calls))
    return " ".join(call.name for call in calls[: caller + 1])


def is_native_wait(dump: Dump, thread: Thread) -> bool:
    """Whether a library or a ctypes call waits, as opposed to one of Python's own locks and queues."""
    waiter = next((call for call in native_calls(dump, thread) if call.role != "runtime"), None)
    return not python_frames(thread.frames) or (waiter is not None and waiter.role != "interpreter")


def owner_of(dump: Dump, thread: Thread) -> Thread | None:
    """The thread of the same process that `thread` waits for."""
    wanted = thread.wait.owner_thread if thread.wait else None
    return next((other for other in dump.threads if other.thread_id == wanted), None) if wanted else None


def is_endless(dump: Dump, thread: Thread) -> bool:
    """Whether only another thread or process can end the wait. A wait for the GIL times out only to start again."""
    return thread.wait is not None and (not thread.wait.has_timeout or futex_kind(dump, thread) == "gil")


def is_private(dump: Dump, thread: Thread) -> bool:
    """Whether the thread waits on a futex that no other process can reach."""
    mapping = dump.mapping_at(thread.wait.address) if thread.wait else None
    return mapping is not None and not mapping.permissions.endswith("s")
