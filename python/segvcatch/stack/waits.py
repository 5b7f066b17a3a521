"""What a thread is doing or waiting for, from its `wait` and its frames."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from segvcatch.format.model import Dump, Frame, SharedObject, Task, Thread, Wait
from segvcatch.known.waiting_places import (
    BLOCKING_FILES,
    BLOCKING_FUNCTIONS,
    CHILD_WAIT_FILES,
    EVENT_LOOP_FILES,
    GPU_DRIVERS,
    PYTHON_WAITS,
    QUEUE_FILES,
    FutexKind,
)
from segvcatch.phrases import clip
from segvcatch.stack.calls import Call
from segvcatch.stack.collectives import collective_frame, collective_of
from segvcatch.stack.places import library_frames, native_calls, python_frames
from segvcatch.stack.stalls import is_mostly_asleep, stall_seconds
from segvcatch.store.skimming import AUTOGRAD_THREADS

_FUTEX_WORDS: dict[FutexKind, str] = {
    "gil": "waiting for the GIL",
    "join": "waiting for a thread to end",
    "import": "waiting for another thread's import",
    "future": "waiting for a future's result",
    "queue": "waiting on a queue",
    "wake-up": "waiting to be woken",
    "lock": "waiting for a lock",
}
_OBJECT_WORDS = {
    "queue.get": "for an item from a queue",
    "queue.put": "for room in a queue",
    "queue.join": "for a queue to be emptied",
    "queue": "on a queue",
    "lock": "for a lock",
    "event": "for an event to be set",
    "condition": "on a condition",
    "semaphore": "for a semaphore",
    "barrier": "at a barrier",
    "future": "for a future's result",
    "task": "for a task to end",
    "tasks": "for tasks to end",
    "thread": "for a thread to end",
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
    if waits_for_gpu(dump, thread):
        return "waiting for the GPU"
    if wait is None:
        is_awake_by_chance = is_mostly_asleep(dump) and stall_seconds(dump) is not None
        return ("between two waits" if is_awake_by_chance else "computing") if thread.running else ""
    if thread.polled_file:
        return f"polling {clip(thread.polled_file.path, 200)}"
    if autograd_threads(dump, thread):
        return "waiting for autograd's thread"
    if is_between_tasks(thread):
        return "waiting in its event loop"
    kind, awaited = futex_kind(dump, thread), next(iter(awaited_objects(dump, thread)), None)
    if kind == "lock" and wait.locks_stream:
        return "waiting for a stream's lock"
    if awaited and kind not in ("gil", "join", "import", "future") and (words := _object_words(awaited)):
        return words
    return _FUTEX_WORDS[kind] if kind else doing_in_kernel(wait)


def doing_in_kernel(wait: Wait) -> str:
    if _is_waitpid(wait):
        return f"waiting for process {wait.owner_process} to end" if wait.owner_process else "waiting for a child"
    if fills_pipe(wait):
        return "blocked writing to a full pipe"
    if target := io_target(wait):
        verb = io_verb(wait) or (f"blocked in {wait.system_call} on" if wait.system_call else "waiting on")
        is_stream = verb == "reading" and (wait.peer or target.startswith("a "))
        return f"{verb}{' from' if is_stream else ''} {target}"
    if re.search(r"sleep|select|pause|sigsuspend", wait.system_call):
        return "sleeping"
    if "poll" in wait.system_call:
        return "waiting for events"
    return f"blocked in {'system call ' * wait.system_call.isdigit()}{wait.system_call or 'a system call'}"


def task_doing(task: Task) -> str:
    """Like `doing`."""
    if task.wait and io_target(task.wait):
        return doing_in_kernel(task.wait)
    if (awaited := awaited_object(task)) and (words := _object_words(awaited)):
        return words
    is_asleep = any(path == "asyncio/tasks.py" and one.function == "sleep" for path, one in library_frames(task.frames))
    return "sleeping" if is_asleep else "suspended"


def awaited_objects(dump: Dump, waiter: Thread | Task) -> list[SharedObject]:
    """A SimpleQueue has no Python frames, so it is known only from a line that may have gone on into a library."""
    if not isinstance(waiter, Thread) or waiting_frames(waiter.frames):
        return waiter.awaits
    has_gone_on = futex_kind(dump, waiter) and is_native_wait(dump, waiter)
    return [one for one in waiter.awaits if not (has_gone_on and one.kind == "queue")]


def awaited_object(waiter: Thread | Task) -> SharedObject | None:
    """The one that its own code asked to wait for, rather than what that is built on."""
    return next(iter(waiter.awaits), None)


def _object_words(awaited: SharedObject) -> str | None:
    if awaited.kind == "process":
        return f"waiting for process {awaited.id} to end" if awaited.id else None
    words = _OBJECT_WORDS.get(f"{awaited.kind}.{awaited.method}") or _OBJECT_WORDS.get(awaited.kind)
    return words and f"waiting {words}"


def waits_for_gpu(dump: Dump, thread: Thread) -> bool:
    """Whether it spins or sleeps in a GPU's driver, or only waits for a backward pass that does."""
    return _is_in_gpu_wait(dump, thread) or any(_is_in_gpu_wait(dump, one) for one in autograd_threads(dump, thread))


def _is_in_gpu_wait(dump: Dump, thread: Thread) -> bool:
    for path, frame in library_frames(thread.frames)[:1]:
        if path.startswith(("torch/cuda/", "torch/accelerator/")) and frame.function == "synchronize":
            return True
    # The driver has no symbols, and its frames may be guesses.
    calls = (Call(dump, frame) for frame in thread.native_top)
    libraries = [call.frame.module or "" for call in calls if call.role not in ("runtime", "ours", "unknown")]
    is_drivers_own = not thread.runs_python and all(re.match(GPU_DRIVERS, name) for name in libraries)
    return not is_drivers_own and any(re.match(GPU_DRIVERS, name) for name in libraries[:1])


def autograd_threads(dump: Dump, thread: Thread) -> list[Thread]:
    """The threads that run the backward pass for which `thread` waits. That of a GPU never runs on the caller's."""
    is_waiting = thread.wait is not None and thread.wait.system_call == "futex"
    if not (is_waiting and any(path.startswith("torch/autograd/") for path, _ in library_frames(thread.frames)[:1])):
        return []
    others = [one for one in dump.threads if one is not thread and (one.kernel_name or "").startswith(AUTOGRAD_THREADS)]
    return [
        one
        for one in others
        if one.runs_python or not (one.wait and one.wait.system_call == "futex") or _is_in_gpu_wait(dump, one)
    ]


def is_between_tasks(thread: Thread) -> bool:
    """Whether it runs an event loop that has nothing to do."""
    paths = [path for path, _ in library_frames(thread.frames)[:2] if path != "selectors.py"]
    return (
        thread.wait is not None
        and "poll" in thread.wait.system_call
        and "".join(paths[:1]).startswith(EVENT_LOOP_FILES)
    )


def is_joining_at_exit(thread: Thread) -> bool:
    return any(path == "threading.py" and one.function == "_shutdown" for path, one in library_frames(thread.frames))


def locks_file(wait: Wait) -> bool:
    return wait.system_call in ("flock", "fcntl")


def _is_waitpid(wait: Wait | None) -> bool:
    return wait is not None and wait.system_call in ("wait4", "waitid")


def io_verb(wait: Wait) -> str | None:
    """Such as "reading" or "writing to"."""
    return next((verb for calls, verb in _VERBS if re.fullmatch(calls, wait.system_call)), None)


def io_target(wait: Wait) -> str | None:
    """The peer or the file that it is blocked on."""
    if not (wait.peer or wait.files):
        return None
    if len(wait.files) > 1:
        return "several descriptors"
    target = wait.peer or wait.files[0]
    unnamed = re.match(r"(pipe|socket):\[|anon_inode:", target)
    return f"a {unnamed[1] or 'descriptor'}" if unnamed else clip(target, 200)


def fills_pipe(wait: Wait) -> bool:
    """Only a full pipe blocks a write."""
    return io_verb(wait) == "writing to" and bool(wait.files) and wait.files[0].startswith("pipe:")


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


def reads_queue(frames: Sequence[Frame]) -> bool:
    """Whether they wait for an item from a queue between processes."""
    return any(path in QUEUE_FILES and frame.function == "get" for path, frame in waiting_frames(frames))


def wait_entry(frames: Sequence[Frame]) -> Frame | None:
    """The function by which the program entered a collective or another wait. Frames inside it say nothing more."""
    return collective_frame(frames) or next((frame for _, frame in waiting_frames(frames)[-1:]), None)


def joins_child(thread: Thread) -> bool:
    """Whether it waits for a child process to end, and not for its answer."""
    return _is_waitpid(thread.wait) or any(
        (frame.function in ("join", "wait", "communicate") and path.endswith(("process.py", "spawn.py")))
        or (frame.function == "join" and path.endswith("pool.py"))  # its `wait` is for a result
        for path, frame in waiting_frames(thread.frames)
    )
