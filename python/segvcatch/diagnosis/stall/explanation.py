"""Says where a hung rank is stuck, and what is behind that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.diagnosis.stall.busy_loop import busy_sentence, is_computing
from segvcatch.diagnosis.stall.dead_worker import dead_worker, death_sentence, find_dead_worker
from segvcatch.diagnosis.stall.deadlock import deadlock, find_deadlock, why_stranded
from segvcatch.diagnosis.stall.idle_pool import idle_pool_sentence
from segvcatch.diagnosis.stall.lost_threads import lost_thread
from segvcatch.diagnosis.stall.polled_file import file_sentence
from segvcatch.diagnosis.stall.stall_wording import activity, label, node_state, sentence, users_place
from segvcatch.format.model import Dump, Finding, OtherProcess, Task, Thread
from segvcatch.known.waiting_places import CHILD_WAIT_FILES
from segvcatch.stack.places import place
from segvcatch.stack.stalls import stall_seconds
from segvcatch.stack.wait_chains import Chain, follow_waits
from segvcatch.stack.wait_graph import Node, fellow_waiters
from segvcatch.stack.waits import awaited_object, fills_pipe, waiting_frames


class StallExplanation(NamedTuple):
    dump: Dump  # of the watched process where the waits end
    where: str  # it can follow "it is"
    reason: str  # whole sentences, or empty
    finding: Finding | None  # for a cause that takes several dumps to see
    steps: Sequence[tuple[str, str]] = ()  # each thread, task or process on the way, and what it does
    cycle_start: int | None = None  # the step that the last one waits for


def explain_stall(dumps: Sequence[Dump]) -> StallExplanation:
    """`dumps` has one dump or state of each process of a rank, the rank's own first."""
    chain = follow_waits(dumps)
    if (last := chain.last_watched) is None:
        return StallExplanation(dumps[0], "in native code", "", None)
    own = [node for node in chain.nodes if node.dump is last.dump and isinstance(node.item, (Thread, Task))]
    placed = next(filter(users_place, reversed(own)), last)
    where = ", ".join(filter(None, [place(placed.frames), _activity(last)])) or "in native code"
    reason = [_cycle(chain, last)] if chain.cycle else [_waiter(chain, placed), _cause(chain, last, dumps)]
    steps = [
        (label(one, dumps[0]), ", ".join(filter(None, [place(one.frames), _activity(one)]))) for one in chain.nodes
    ]
    cycle_start = len(steps) - len(chain.cycle) if chain.cycle else None
    return StallExplanation(last.dump, where, " ".join(filter(None, reason)), _joint_finding(chain), steps, cycle_start)


def _activity(node: Node) -> str:
    dump, item = node
    words, wait = activity(node), node.wait
    if isinstance(item, Thread) and not words and is_computing(dump, item):
        return "computing"
    is_untimed = wait and wait.peer and wait.system_call and not wait.has_timeout and wait.peer in words
    return f"{words} with no time-out" if is_untimed else words


def _cycle(chain: Chain, last: Node) -> str:
    if len(chain.cycle) == 1:
        return "It already holds that lock itself, so it is deadlocked."
    for writer, edge in chain.cycle:
        if edge.relation == "reads-pipe" and writer is last:
            return f"Deadlocked: nobody reads that pipe, since {node_state(edge.target, last.dump)}."
        if edge.relation == "reads-pipe":
            return sentence(f"{node_state(writer, last.dump)} that nobody reads, so the two are deadlocked")
    return claim.summary if (claim := find_deadlock(chain, None)) else ""


def _waiter(chain: Chain, placed: Node) -> str:
    """How it holds the rank up, where that is not plain."""
    index = chain.index_of(placed)
    if not index or not isinstance(placed.item, Thread):
        return ""
    if any(edge.relation == "exit" and edge.target.dump is placed.dump for edge in chain.edges[:index]):
        return (
            f"That is {label(placed)}, which Python joins at exit: the script has ended, and the thread is no daemon."
        )
    waiter, relation = chain.nodes[index - 1], chain.edges[index - 1].relation
    waiter = next(filter(users_place, chain.nodes[index - 1 :: -1]), waiter)
    waits = " ".join(filter(None, [label(waiter, placed.dump), "waits", place(waiter.frames)]))
    if relation in ("holds", "file-lock"):
        return f"It holds a lock for which {waits}."
    if waiter.dump is placed.dump:
        return f"That is {label(placed)}, for which {waits}."
    # A worker that waits in turn may be waiting for its parent.
    is_on_pipe = placed.wait and any(file.startswith("pipe:") for file in placed.wait.files)
    waits_too = is_on_pipe or any(path.startswith(CHILD_WAIT_FILES) for path, _ in waiting_frames(placed.frames))
    return sentence(f"meanwhile {node_state(waiter, placed.dump)}") if waits_too else ""


def _cause(chain: Chain, last: Node, dumps: Sequence[Dump]) -> str:
    dump, item = last
    if died := death_sentence(chain):
        return died
    if lost := lost_thread(chain):
        return f"It was forked, and waits for {lost.awaited}."
    if isinstance(chain.nodes[-1].item, OtherProcess):
        return _other_process(chain, last)
    if reason := _undone_items(last) or idle_pool_sentence(last, dumps):
        return reason
    if not isinstance(item, Thread):
        return ""
    if item.polled_file and item.polled_file.exists is not None:
        return file_sentence(item.polled_file)
    if is_computing(dump, item) and stall_seconds(dump) is not None:
        return busy_sentence(dump, item)
    return sentence(why) if (why := why_stranded(dump, item)) else ""


def _undone_items(node: Node) -> str:
    awaited = awaited_object(node.item) if isinstance(node.item, (Thread, Task)) else None
    if not awaited or (awaited.kind, awaited.method) != ("queue", "join"):
        return ""
    for other in fellow_waiters(node):
        if isinstance(other.item, (Thread, Task)) and (its := awaited_object(other.item)) and its.method == "get":
            waiter = " ".join(filter(None, [label(other), place(other.frames)]))
            return f"The queue is empty, as {waiter} waits for an item, so task_done() was not called for every item."
    return ""


def _other_process(chain: Chain, last: Node) -> str:
    index = chain.index_of(last)
    first, end = chain.nodes[index + 1], chain.nodes[-1]
    name = label(first, last.dump)
    if role := {"reads-pipe": "its reader", "file-lock": "the lock's holder"}.get(chain.edges[index].relation):
        name = f"{role}, {name.removeprefix('its child ').removeprefix('the process ')},"
    state = f"is {activity(end)}{' that nobody reads' if end.wait and fills_pipe(end.wait) else ''}"
    return sentence(f"{name} {state}" if first is end else f"{name} waits for {label(end, first.dump)}, which {state}")


def _joint_finding(chain: Chain) -> Finding | None:
    nodes = [node for node, _ in chain.cycle] or chain.nodes[-2:]
    if len({id(node.dump) for node in nodes}) < 2:
        return None
    seconds = min((node.dump.progress.stalled_ms / 1000 for node in nodes if node.dump.progress), default=None)
    cause, claim = (
        (deadlock, find_deadlock(chain, seconds)) if chain.cycle else (dead_worker, find_dead_worker(chain, seconds))
    )
    return claim.finding(cause.id) if claim else None
