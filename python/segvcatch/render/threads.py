"""Groups the threads that did not crash, and says in a few words what each was doing."""

from __future__ import annotations

import re
from collections import Counter

from segvcatch.dump.model import Dump, Thread
from segvcatch.stacks.calls import Call, without_plumbing
from segvcatch.stacks.owners import library_stem, module_name
from segvcatch.stacks.wording import base_name, clip, count, listing

_WAITING = re.compile(r"futex|wait|sleep|poll|select|pause|suspend|syscall|^_*(libc_)?(read|recv|accept)")
# A system call's wrapper lies at most this many frames below the function that the program called.
WAIT_DEPTH = 5
MAX_ACTIVITIES = 4


def other_threads(dump: Dump) -> list[Thread]:
    crashed = dump.crashed
    return [thread for thread in dump.threads if thread is not crashed]


def same_stacks(dump: Dump) -> list[list[Thread]]:
    """The other threads, in groups that would be shown alike. The order is the dump's."""
    groups: dict[object, list[Thread]] = {}
    identities: dict[object, object] = {}  # spares a pool of threads the folding of each one's stack
    for thread in other_threads(dump):
        raw = tuple((frame.offset, frame.function, frame.file, frame.line) for frame in thread.frames)
        if raw not in identities:
            identities[raw] = tuple(call.identity for call in without_plumbing(dump, thread))
        key = identities[raw], thread.holds_gil, thread.unwound, tuple(thread.context.items())
        groups.setdefault(key, []).append(thread)
    return list(groups.values())


def title(threads: list[Thread]) -> str:
    """Such as `Thread 4121 "MainThread", holding the GIL`, or the names of a group."""
    labels = [_label(thread) for thread in threads]
    text = f"Thread {labels[0]}" if len(labels) == 1 else f"{len(labels):,} threads, {listing(labels)}"
    return f"{text}, holding the GIL" if threads[0].holds_gil else text


def _label(thread: Thread) -> str:
    return f'{thread.thread_id} "{clip(thread.thread_name, 60)}"' if thread.thread_name else str(thread.thread_id)


def overview(dump: Dump) -> str | None:
    """Such as "7 other threads: 6 idle in libgomp, 1 in queue.get (loader.py:30)"."""
    tally: Counter[str] = Counter()
    holder = ""
    for group in same_stacks(dump):
        doing = activity(dump, group[0])
        tally[doing] += len(group)
        if group[0].holds_gil:
            holder = f"; thread {_label(group[0])} holds the GIL"
    if not tally:
        return None
    total, top = sum(tally.values()), tally.most_common(MAX_ACTIVITIES)
    parts = [doing if total == 1 else f"{number:,} {doing}" for doing, number in top]
    if rest := total - sum(number for _, number in top):
        parts.append(f"{rest:,} elsewhere")
    return f"{count(total, 'other thread')}: {', '.join(parts)}{holder}"


def activity(dump: Dump, thread: Thread) -> str:
    calls = without_plumbing(dump, thread)
    if not calls:
        return "with no stack"
    if python := [call for call in calls if not call.frame.is_native]:
        return _python_activity(dump, python)
    library = next((call for call in calls if call.role not in ("runtime", "ours")), calls[0])
    top = [call for call in calls[:WAIT_DEPTH] if call.role == "runtime" or call.frame is calls[0].frame]
    idle = any(_WAITING.search(call.function) for call in top)
    place = library_stem(library.module) if library.module else "generated code"
    return f"{'idle ' if idle else ''}in {'the interpreter' if library.role == 'interpreter' else place}"


def _python_activity(dump: Dump, python: list[Call]) -> str:
    """The function that the user's code called, and the line that called it."""
    index = next((index for index, call in enumerate(python) if call.is_users), None)
    called = python[max(index - 1, 0) if index else 0]
    name = called.function
    if not called.is_users:
        name = f"{module_name(dump, called.frame.file or '')}.{name}"
    place = "" if index is None else f" ({base_name(python[index].frame.file)}:{python[index].frame.line})"
    return f"in {clip(name, 60)}{place}"
