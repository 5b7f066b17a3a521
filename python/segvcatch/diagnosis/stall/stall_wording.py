"""What the findings about hangs say alike."""

from __future__ import annotations

from segvcatch.diagnosis.wording import thread_label
from segvcatch.format.model import Dump, Thread
from segvcatch.phrases import capital
from segvcatch.stack.deadlocks import wait_chain
from segvcatch.stack.places import place, users_frame
from segvcatch.stack.stalls import cpu_share, duration
from segvcatch.stack.waits import doing, futex_kind, io_target, is_native_wait, is_private


def stuck_thread(dump: Dump) -> Thread | None:
    """The thread that holds the process up: the main thread, or the one that it waits for."""
    last = next(reversed(wait_chain(dump)), None)
    if last is None or not futex_kind(dump, last) or is_native_wait(dump, last) or not is_private(dump, last):
        return last
    # Python's plain locks, futures and queues name no thread. The user's other threads may all stand in one place.
    others = [thread for thread in dump.threads if users_frame(thread.frames) and not futex_kind(dump, thread)]
    is_one_place = len({place(thread.frames) for thread in others}) == 1
    return others[0] if is_one_place and (others[0].running or io_target(others[0])) else last


def thread_state(dump: Dump, thread: Thread) -> str:
    """Such as "the main thread is in load (data.py:31), waiting for a lock"."""
    parts = filter(None, [place(thread.frames), doing(dump, thread)])
    return f"{thread_label(dump, thread)} is {', '.join(parts) or 'in native code'}"


def sentence(clause: str) -> str:
    return f"{capital(clause)}."


def stall_evidence(dump: Dump, seconds: float, culprit: Thread | None = None) -> list[str]:
    """How long the stall was, and the threads that wait on the way to `culprit`."""
    share = cpu_share(dump)
    used = "" if share is None else f", in which it used {share:.0%} of a core"
    waiting = [thread for thread in wait_chain(dump) if culprit and thread is not culprit]
    return [
        *(sentence(thread_state(dump, thread)) for thread in waiting),
        f"The process had made no progress for {duration(seconds)}{used}.",
    ]
