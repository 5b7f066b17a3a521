"""A stack as the rows that every report shows: calls, and notes that stand for what is folded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

from segvcatch.dump.model import Dump, Frame, Thread
from segvcatch.stacks.calls import Call, all_calls, without_plumbing
from segvcatch.stacks.cycles import Cycle, find_cycles
from segvcatch.stacks.imports import import_chain
from segvcatch.stacks.wording import chain_text, count


class Note:
    """Stands in a stack for frames that are not shown. A note with a `span` is about that many rows above it."""

    __slots__ = ("span", "text")

    def __init__(self, text: str, span: int = 0) -> None:
        self.text, self.span = text, span


Row = Union[Call, Note]


def stack_rows(dump: Dump, thread: Thread, unfold: bool = False) -> list[Row]:
    """Outermost first, like a Python traceback."""
    if unfold:
        rows = _with_gaps(all_calls(dump, thread))
    else:
        rows = _fold_recursion(_fold_imports(dump, without_plumbing(dump, thread)))
    if not thread.unwound and any(frame.is_native for frame in thread.frames):
        rows.append(Note("the native stack could not be followed to its start"))
    return rows[::-1]


def remarks(call: Call) -> list[str]:
    """What a reader must know before trusting a native call."""
    frame = call.frame
    return [
        *(["inlined"] if call.inlined else []),
        *(
            [f"guessed {'by scanning' if frame.trust == 'scan' else 'from the frame pointer'}"]
            if frame.is_guess
            else []
        ),
        *([f"name may be wrong: {frame.name_doubt}"] if frame.name_doubt and call.function else []),
    ]


def native_place(frame: Frame, with_offset: bool = True) -> str:
    """Such as "libfoo.so+0x1a2b", which is what a debugger needs to find the instruction."""
    if frame.module is None:
        kind = "generated code" if frame.function else "no library"
        return kind if frame.offset is None else f"{frame.offset:#x} ({kind})"
    return f"{frame.module}+{frame.module_offset:#x}" if with_offset and frame.module_offset else frame.module


def local_texts(frame: Frame, values: bool = True) -> list[str]:
    texts = []
    for local in frame.locals:
        value = f" = {local.value}" if values and local.value is not None else ""
        texts.append(f"{local.name}: {local.type or 'unreadable'}{value}{' (freed)' if local.freed else ''}")
    return texts


def _with_gaps(calls: Sequence[Row]) -> list[Row]:
    rows: list[Row] = []
    for call in calls:
        rows.append(call)
        if isinstance(call, Call) and call.omitted:
            rows.append(Note(f"{count(call.omitted, 'frame')} not recorded"))
    return rows


def _fold_imports(dump: Dump, calls: list[Call]) -> list[Row]:
    """Drop importlib's frames, and put the chain of modules where the innermost of them was."""
    rows: list[Row] = []
    noted = False
    for call in calls:
        if not call.is_importlib:
            rows.append(call)
        elif not noted:
            chain = import_chain(dump, calls)
            rows.append(Note(f"importing {chain_text(chain) if chain else 'a module'}"))
            noted = True
    return rows


def _fold_recursion(rows: list[Row]) -> list[Row]:
    # The frame at the top stays out of any cycle, so that the stack always ends where the thread is.
    folded: list[Row] = []
    stretch: list[Call] = []
    for index, row in enumerate(rows):
        if index and isinstance(row, Call):
            stretch.append(row)
        else:
            folded += [*_fold_cycles(stretch), *_with_gaps([row])]
            stretch = []
    return folded + _fold_cycles(stretch)


def _fold_cycles(calls: list[Call]) -> list[Row]:
    rows: list[Row] = []
    done = 0
    for cycle in find_cycles(calls):
        rows += _with_gaps(calls[done : cycle.start])
        rows += [Note(_repeat_text(cycle), cycle.period), *calls[cycle.start : cycle.start + cycle.period]]
        done = cycle.end
    return rows + _with_gaps(calls[done:])


def _repeat_text(cycle: Cycle) -> str:
    subject = "the call above repeats" if cycle.period == 1 else f"the {cycle.period} calls above repeat"
    text = f"{subject} {'' if cycle.exact else 'about '}{cycle.turns - 1:,} more times"
    return f"{text} ({cycle.omitted:,} of the frames were counted but not recorded)" if cycle.omitted else text
