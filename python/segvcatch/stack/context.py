"""The context that the program set, as it applied to the event."""

from __future__ import annotations

from segvcatch.format.model import Dump, Scalar, Thread
from segvcatch.stack.callers import calling_thread


def event_context(dump: Dump) -> dict[str, Scalar]:
    """A library's own thread has no context, and works in that of the Python thread that called in."""
    caller = calling_thread(dump)
    return {**dump.context, **caller.context, **(dump.crashed or Thread()).context} if caller else dump.context


def with_sample_index(context: dict[str, Scalar], *threads: Thread | None) -> dict[str, Scalar]:
    """`context` and the index that a DataLoader is fetching on the first of `threads` to have one."""
    index = next((thread.sample_index for thread in threads if thread and thread.sample_index is not None), None)
    return context if index is None else {"sample_index" if "index" in context else "index": index, **context}


def shown_context(dump: Dump) -> dict[str, Scalar]:
    """The event's context as a report shows it."""
    return with_sample_index(event_context(dump), dump.event_thread, calling_thread(dump))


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
