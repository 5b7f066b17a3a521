"""Threads or processes wait for each other, or for a thread that is gone."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.stall.lost_threads import lost_thread
from segvcatch.diagnosis.stall.stall_wording import sentence, stall_evidence, thread_state
from segvcatch.diagnosis.symptom import MAYBE_STALLED
from segvcatch.diagnosis.wording import thread_label
from segvcatch.format.model import Dump, Finding, Thread
from segvcatch.phrases import count
from segvcatch.stack.deadlocks import Waiter, fills_pipe, find_cycle, has_lost_owner, stranded_threads, wait_chain
from segvcatch.stack.places import place, users_frame
from segvcatch.stack.stalls import duration, stall_seconds
from segvcatch.stack.waits import futex_kind, is_endless, owner_of

MAX_THREADS = 4
_ORDER = "Take the locks in one order everywhere, and hold none while waiting for another thread."
_GIL = "Release the GIL before native code waits for a lock or a thread that may need it."
_TWICE = "Release the lock before taking it again, or use a recursive one. A callback or finalizer can take it unseen."
_RELEASE = "Release the lock on every path, errors included. If a thread died, its traceback is earlier in the log."
_DRAIN = "Read the queue or pipe to its end before joining the process that writes to it: `get()` or `communicate()`."


@cause("deadlock", MAYBE_STALLED)
def deadlock(scene: Scene) -> Claim | None:
    dump = scene.dump
    if (seconds := stall_seconds(dump)) is None or not (chain := wait_chain(dump)):
        return None
    if cycle := find_cycle([dump]):
        # Two threads that the main thread does not need can be deadlocked beside another cause.
        return _of_cycle(cycle, seconds, any(one.thread is chain[-1] for one in cycle))
    last = chain[-1]
    if (fork := dump.process.fork) and lost_thread(dump, fork):
        return None  # the thread that it waits for is alive, in the parent
    if has_lost_owner(dump, last) and last.wait:
        what = f"{thread_state(dump, last)} that thread {last.wait.owner_thread} still held when it ended"
        return _finding(Link.CALL, seconds, what, stall_evidence(dump, seconds, last), _RELEASE)
    return _holder_awaits_pool(dump, last, seconds) or _stranded(dump, last, seconds)


def across_processes(dumps: Sequence[Dump]) -> Finding | None:
    """The finding for a cycle of several processes. `dumps` has one of each, from a stall of their whole family."""
    cycle = find_cycle(dumps)
    if len({id(one.dump) for one in cycle}) < 2:
        return None
    stalls = [one.dump.progress.stalled_ms / 1000 for one in cycle if one.dump.progress]
    return _of_cycle(cycle, min(stalls, default=None), True).finding(deadlock.id)


def _finding(link: Link, seconds: float | None, what: str, evidence: list[str], advice: str) -> Claim:
    length = "" if seconds is None else f" for {duration(seconds)}"
    return Claim(link, f"Deadlocked{length}: {what}.", evidence, advice)


def _of_cycle(cycle: list[Waiter], seconds: float | None, is_the_cause: bool) -> Claim:
    dump, thread, _ = cycle[0]
    link = Link.PROOF if is_the_cause and all(one.is_sure for one in cycle) else Link.CALL
    evidence = [] if seconds is None else stall_evidence(dump, seconds)
    if len(cycle) == 1:
        return _finding(link, seconds, f"{thread_state(dump, thread)} that it already holds", evidence, _TWICE)
    is_shared = any(one.dump is not dump for one in cycle)

    def name(one: Waiter) -> str:
        return thread_label(one.dump, one.thread) + (f" of pid {one.dump.pid}" if is_shared else "")

    links = [
        " ".join(filter(None, [name(one), place(one.thread.frames), _wait_for(one, name(other))]))
        for one, other in zip(cycle, [*cycle[1:], cycle[0]])
    ]
    advice = _ORDER
    if any(fills_pipe(one.thread) for one in cycle):
        advice = _DRAIN
    elif any(futex_kind(one.dump, one.thread) == "gil" for one in cycle):
        advice = _GIL
    if len(cycle) == 2:
        return _finding(link, seconds, ", and ".join(links), evidence, advice)
    first = " ".join(filter(None, [name(cycle[0]), place(thread.frames)]))
    what = f"{count(len(cycle), 'thread')} wait for each other in a cycle, which starts with {first}"
    return _finding(link, seconds, what, [*map(sentence, links), *evidence], advice)


def _wait_for(waiter: Waiter, other: str) -> str:
    wait, kind = waiter.thread.wait, futex_kind(waiter.dump, waiter.thread)
    if fills_pipe(waiter.thread):
        return f"waits for {other} to read a full pipe"
    if wait and wait.files:
        return f"waits for a lock on {wait.files[0]}, held by the process of {other}"
    if kind in ("join", None):
        return f"waits for {other} to end"
    lock = "the GIL, which is" if kind == "gil" else "an import lock" if kind == "import" else "a lock"
    return f"waits for {lock} held by {other}"


def _holder_awaits_pool(dump: Dump, holder: Thread, seconds: float) -> Claim | None:
    """A future does not say which thread is to complete it, so this cycle has one link that is only probable."""
    if futex_kind(dump, holder) != "future" or not is_endless(dump, holder):
        return None
    for thread in dump.threads:
        is_pooled = any((frame.file or "").endswith(("futures/thread.py", "/pool.py")) for frame in thread.frames)
        if is_pooled and owner_of(dump, thread) is holder and is_endless(dump, thread):
            what = f"{thread_state(dump, holder)} while it holds a lock that {thread_label(dump, thread)} needs"
            evidence = [sentence(thread_state(dump, thread)), *stall_evidence(dump, seconds, holder)]
            return _finding(Link.CALL, seconds, f"{what} {place(thread.frames)}", evidence, _ORDER)
    return None


def _stranded(dump: Dump, last: Thread, seconds: float) -> Claim | None:
    if not (threads := stranded_threads(dump)):
        return None
    others = [thread for thread in threads if thread is not last and users_frame(thread.frames)]
    rest = "every other thread waits too" if len(threads) > 1 else "there is no other Python thread to end that"
    evidence = [sentence(thread_state(dump, thread)) for thread in others[:MAX_THREADS]]
    evidence += ["None of the waits has a time-out. Python's plain locks do not record who holds them."]
    advice = _ORDER if others else _RELEASE
    if futex_kind(dump, last) != "lock" and not others:
        advice = "Look for the thread that should have answered: if it died, its traceback is earlier in the log."
    what = f"{thread_state(dump, last)}, and {rest}"
    return _finding(Link.CALL, seconds, what, [*evidence, *stall_evidence(dump, seconds)], advice)
