"""A hunted block's stacks and facts, as every report shows them."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.wording import thread_label
from segvcatch.format.model import Dump, Thread
from segvcatch.report.stack_lines import brief_stack_lines, stack_lines, titled
from segvcatch.report.terminal import Line
from segvcatch.stack.block_sites import allocation_site, as_thread, is_from_parent, release_site, without_allocator


class BlockTrace(NamedTuple):
    event: str  # "allocated", "freed" or "first freed"
    thread: str  # such as "the main thread"
    stack: Thread
    is_truncated: bool

    @property
    def title(self) -> str:
        return f"The block was {self.event} on {self.thread}" + (", outer frames not kept" if self.is_truncated else "")


def block_traces(dump: Dump, unfold: bool = False) -> list[BlockTrace]:
    """In the order in which they happened."""
    if not (block := dump.crash_info.block):
        return []
    release = "first freed" if block.error == "double-free" else "freed"
    events = [("allocated", block.allocated, allocation_site), (release, block.freed, release_site)]
    traces = []
    for event, stack, find_site in events:
        if stack:
            thread = as_thread(dump, stack)
            label = "the parent's main thread" if is_from_parent(dump, stack) else thread_label(dump, thread)
            shown = thread if unfold else without_allocator(thread, find_site(dump, stack))
            traces.append(BlockTrace(event, label, shown, stack.truncated))
    return traces


def block_lines(dump: Dump, unfold: bool = False) -> list[Line]:
    """Each stack comes after a blank line."""
    traces = block_traces(dump, unfold)
    return [line for one in traces for line in titled(one.title, stack_lines(dump, one.stack, unfold=unfold))]


def brief_block_lines(dump: Dump, budget: int) -> list[Line]:
    """At most `budget` lines. The release says more than the allocation, and gets the room that the other leaves."""
    traces = block_traces(dump)
    lines: list[Line] = []
    for left, one in zip(range(len(traces), 0, -1), traces):
        room = (budget - len(lines)) // left - 2
        lines += titled(one.title, brief_stack_lines(dump, one.stack, room, keep_top=True)) if room > 0 else []
    return lines
