"""What the job was working on at the event: the context that it set, and the counters of its loop."""

from __future__ import annotations

from collections.abc import Mapping

from segvcatch.format.model import Dump, Scalar, Thread
from segvcatch.format.position import Position
from segvcatch.stack.callers import calling_thread


def event_context(dump: Dump) -> dict[str, Scalar]:
    """A library's own thread has no context, and works in that of the Python thread that called in."""
    caller = calling_thread(dump)
    return {**dump.context, **caller.context, **(dump.crashed or Thread()).context} if caller else dump.context


def with_sample_index(context: dict[str, Scalar], *indexes: str | None) -> dict[str, Scalar]:
    """`context` and the first of the `indexes` that is known, which a DataLoader is fetching."""
    index = next((one for one in indexes if one is not None), None)
    if index is None or str(context.get("index")) == index:
        return context
    return {**context, "sample_index" if "index" in context else "index": index}


def shown_context(dump: Dump) -> dict[str, Scalar]:
    """What the program said of the event, and then the epoch, the step and the sample, where it did not say those."""
    position = dump.position or Position()
    stated: dict[str, Scalar] = {**event_context(dump), **position.worker_context}
    context = dict(stated)
    for word, counters in (("epoch", position.epoch), ("step", position.steps)):
        if not any(key.lower().endswith(word) for key in stated):
            context |= {name: value for name, value in counters.items() if name not in stated}
    threads = filter(None, (dump.event_thread, calling_thread(dump)))
    return with_sample_index(context, *(thread.sample_index for thread in threads), position.sample_index)


def step_of(context: Mapping[str, object], counters: Mapping[str, object]) -> int | None:
    """The step that the program has stated, or else its loop's counter."""
    named = [value for name, value in (*context.items(), *counters.items()) if name.lower().endswith("step")]
    return next((value for value in (*named, *counters.values()) if type(value) is int), None)


def current_step(dump: Dump) -> int | None:
    return step_of(dump.context, dump.position.steps if dump.position else {})


def last_checkpoint(dump: Dump) -> str | None:
    """Its path as the job spells it, if a framework knows one."""
    return dump.position.checkpoint if dump.position else None


def context_notes(dump: Dump, thread: Thread | None = None) -> dict[str, str]:
    """By key, a warning for each value that may be out of date: of `thread`'s own context, or else of the event's.

    A forked child keeps the values of its fork while the parent moves on.
    """
    fork = dump.process.fork
    if fork is None:
        return {}
    # A capture that does not name the event's thread is from before the inherited keys were recorded.
    is_recorded = dump.event.thread_id is not None or bool(fork.inherited_context)
    event_thread, caller = dump.event_thread, calling_thread(dump)
    notes = {}
    for key in thread.context if thread else event_context(dump):
        owner = thread or next((one for one in (event_thread, caller) if one and key in one.context), None)
        if owner and owner.thread_id != dump.pid:
            continue  # only the thread that forked is older than the child, and it becomes the main thread
        # The record covers the process's values and those of the event's thread.
        if not is_recorded or (owner and owner is not event_thread):
            notes[key] = "perhaps from the fork"
        elif key in fork.inherited_context:
            notes[key] = "from the fork"
    return notes
