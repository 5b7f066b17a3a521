"""Threads, tasks or processes wait for each other, or for a thread that is gone."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link
from segvcatch.diagnosis.stall.lost_threads import lost_thread
from segvcatch.diagnosis.stall.stall_cause import stall_cause
from segvcatch.diagnosis.stall.stall_wording import (
    activity,
    label,
    lasting,
    node_state,
    sentence,
    stall_evidence,
    thread_state,
)
from segvcatch.format.model import Dump, Thread
from segvcatch.phrases import count
from segvcatch.stack.places import place, users_frame
from segvcatch.stack.wait_chains import Chain, find_cycle, has_lost_owner, stranded_threads
from segvcatch.stack.wait_graph import Edge, Node
from segvcatch.stack.waits import futex_kind

MAX_THREADS = 4
_ORDER = "Take the locks in one order everywhere, and hold none while waiting for another thread."
_GIL = "Release the GIL before native code waits for a lock or a thread that may need it."
_TWICE = "Release the lock before taking it again, or use a recursive one. A callback or finalizer can take it unseen."
_RELEASE = "Release the lock on every path, errors included. If a thread died, its traceback is earlier in the log."
_DRAIN = (
    "Read the queue or pipe to its end before joining the process that writes to it: `get()` or `communicate()`. "
    "Send a stream that nothing reads to a file, or to DEVNULL."
)
_POOL = "Do not wait in a pool's thread for other work of the same pool. Give the inner work a pool of its own."
_ANSWER = "Look for the thread that should have answered, and see that it does so on every path, errors included."
Cycle = list[tuple[Node, Edge]]


def find_deadlock(chain: Chain, seconds: float | None) -> Claim | None:
    dump, last = chain.nodes[-1]
    if chain.cycle:
        return _of_cycle(chain.cycle, seconds, chain.nodes[0].dump, is_the_cause=True)
    # Two threads that the main thread does not need can be deadlocked beside another cause.
    if seconds is not None and (cycle := find_cycle(dump)):
        return _of_cycle(cycle, seconds, dump, is_the_cause=False)
    if not isinstance(last, Thread) or lost_thread(chain) or not (why := why_stranded(dump, last)):
        return None
    others = [one for one in stranded_threads(dump) if one is not last and users_frame(one.frames)]
    evidence = [sentence(thread_state(dump, thread)) for thread in others[:MAX_THREADS]]
    advice = _ORDER if others else _RELEASE
    if futex_kind(dump, last) != "lock":
        advice = _POOL if _waits_for_own_pool(dump, last) else _ANSWER
    evidence += stall_evidence(dump, seconds)
    return _claim(Link.CALL, seconds, f"{thread_state(dump, last)}, and {why}", evidence, advice)


def _find_sure_cycle(chain: Chain) -> Claim | None:
    """No time has to pass to show this one."""
    is_sure = chain.cycle and all(edge.is_sure for _, edge in chain.cycle)
    return _of_cycle(chain.cycle, None, chain.nodes[0].dump, is_the_cause=True) if is_sure else None


deadlock = stall_cause("deadlock", find_deadlock, in_core=_find_sure_cycle)


def _claim(link: Link, seconds: float | None, what: str, evidence: list[str], advice: str) -> Claim:
    return Claim(link, f"Deadlocked{lasting(seconds)}: {what}.", evidence, advice)


def _of_cycle(cycle: Cycle, seconds: float | None, home: Dump, is_the_cause: bool) -> Claim:
    first = cycle[0][0]
    link = Link.PROOF if is_the_cause and all(edge.is_sure for _, edge in cycle) else Link.CALL
    evidence = stall_evidence(home, seconds)
    if len(cycle) == 1:
        return _claim(link, seconds, f"{node_state(first)} that it already holds", evidence, _TWICE)

    names = [label(node, home) for node, _ in cycle]
    names = [f"{name} #{index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    placed = [" ".join(filter(None, [name, place(node.frames)])) for name, (node, _) in zip(names, cycle)]
    awaited = [*names[1:], names[0]]
    links = [f"{name} {_wait_for(*step, other)}" for name, step, other in zip(placed, cycle, awaited)]
    if writer := next(((node, edge) for node, edge in cycle if edge.relation == "reads-pipe"), None):
        reader = writer[1].target
        what = f"{label(writer[0], home)} is {activity(writer[0])} that nobody reads, while {node_state(reader, home)}"
        return _claim(link, seconds, what, [*map(sentence, links), *evidence], _DRAIN)
    advice = _GIL if any(_futex_kind(node) == "gil" for node, _ in cycle) else _ORDER
    if len(cycle) <= 3:
        return _claim(link, seconds, f"{', '.join(links[:-1])}, and {links[-1]}", evidence, advice)
    what = f"{count(len(cycle), 'wait')} form a cycle, which starts with {placed[0]}"
    return _claim(link, seconds, what, [*map(sentence, links), *evidence], advice)


def _futex_kind(node: Node) -> str | None:
    return futex_kind(node.dump, node.item) if isinstance(node.item, Thread) else None


def _wait_for(waiter: Node, edge: Edge, other: str) -> str:
    if edge.relation == "holds":
        lock = {"gil": "the GIL, which is", "import": "an import lock"}.get(_futex_kind(waiter) or "", "a lock")
        return f"waits for {lock} held by {other}"
    words = {
        "reads-pipe": "waits for {} to read a full pipe",
        "writes-pipe": "waits for {} to write to a pipe",
        "file-lock": "waits for a file's lock, held by the process of {}",
        "ends": "waits for {} to end",
        "exit": "waits for {} to end",
    }
    return words.get(edge.relation, "waits for {}").format(other)


def why_stranded(dump: Dump, thread: Thread) -> str:
    """Why nothing can end its wait. Empty if something may."""
    if has_lost_owner(dump, thread):
        return "the thread that took that lock still held it when it ended"
    if not (threads := stranded_threads(dump)):
        return ""
    if _waits_for_own_pool(dump, thread):
        return "it runs in a pool, none of whose threads is free to compute that result"
    if len(threads) == 1:
        return "there is no other Python thread to end that wait"
    return "every other thread waits too, with no time-out"


def _waits_for_own_pool(dump: Dump, thread: Thread) -> bool:
    return futex_kind(dump, thread) == "future" and any(held.kind == "future" for held in thread.holds)
