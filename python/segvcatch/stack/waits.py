"""What a thread is doing or waiting for, from its `wait` and its frames."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from segvcatch.format.model import Dump, Frame, Thread
from segvcatch.known.waiting_places import BLOCKING_FILES, BLOCKING_FUNCTIONS, CHILD_WAIT_FILES, PYTHON_WAITS, FutexKind
from segvcatch.phrases import clip
from segvcatch.stack.calls import Call
from segvcatch.stack.collectives import collective_frame, collective_of
from segvcatch.stack.places import library_frames, native_calls, python_frames

_FUTEX_WORDS: dict[FutexKind, str] = {
    "gil": "waiting for the GIL",
    "join": "waiting for a thread to end",
    "import": "waiting for another thread's import",
    "future": "waiting for a future's result",
    "queue": "waiting on a queue",
    "wake-up": "waiting to be woken",
    "lock": "waiting for a lock",
}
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
    if _is_in_waitpid(thread):
        return f"waiting for process {wait.owner_process} to end" if wait.owner_process else "waiting for a child"
    if target := io_target(thread):
        return f"{io_verb(thread) or f'blocked in {wait.system_call} on'} {target}"
    if re.search(r"sleep|select|pause|sigsuspend", wait.system_call):
        return "sleeping"
    if "poll" in wait.system_call:
        return "waiting for events"
    return f"blocked in {'system call ' * wait.system_call.isdigit()}{wait.system_call or 'a system call'}"


def _is_in_waitpid(thread: Thread) -> bool:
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
        # The run-time's functions at the top of the stack, and the function that called them.
        caller = next((index for index, call in enumerate(calls) if call.role != "runtime"), len(calls))
        is_lock = any(re.search(r"(?i)lock(?!wait)|mutex", call.name) for call in calls[: caller + 1])
        return "lock" if wait.owner_thread or is_lock else "wake-up"
    frames = [f"{path}:{frame.function}" for path, frame in library_frames(thread.frames)[:WAIT_FRAMES]]
    if frames and frames[0].startswith("importlib/"):
        return "import"
    for kind, pattern in PYTHON_WAITS:
        if any(re.match(pattern, frame) for frame in frames) and (kind == "join" or not wait.owner_thread):
            return kind
    # SimpleQueue is written in C, so only the line tells it from a lock.
    line = python_frames(thread.frames)[0].source_line or ""
    return "queue" if ".get(" in line and not wait.owner_thread else "lock"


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


def is_blocking(call: Call) -> bool:
    """Whether it has the name of a native function that blocks. A crash's dump may have no other sign of a wait."""
    return bool(re.search(BLOCKING_FUNCTIONS, call.function))


def is_blocked(dump: Dump, thread: Thread) -> bool:
    """By its system call, or else by the run-time's functions at the top of its stack."""
    if thread.wait or thread.running:
        return not thread.running
    calls = native_calls(dump, thread)
    return any(map(is_blocking, [*calls[:1], *takewhile(lambda call: call.role == "runtime", calls)]))


def waiting_frames(frames: Sequence[Frame]) -> list[tuple[str, Frame]]:
    """The innermost of `library_frames`, as far as they belong to a Python lock, queue, socket or pool."""
    return list(takewhile(lambda pair: pair[0].startswith(CHILD_WAIT_FILES + BLOCKING_FILES), library_frames(frames)))


def wait_entry(frames: Sequence[Frame]) -> Frame | None:
    """The function by which the program entered a collective or another wait. Frames inside it say nothing more."""
    return collective_frame(frames) or next((frame for _, frame in waiting_frames(frames)[-1:]), None)


def joins_child(thread: Thread) -> bool:
    """Whether it waits for a child process to end, and not for its answer."""
    return _is_in_waitpid(thread) or any(
        (frame.function in ("join", "wait", "communicate") and path.endswith(("process.py", "spawn.py")))
        or (frame.function == "join" and path.endswith("pool.py"))  # its `wait` is for a result
        for path, frame in waiting_frames(thread.frames)
    )
