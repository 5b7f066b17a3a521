"""Python exceptions in the order of a traceback: the first cause first."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.wording import thread_label
from segvcatch.format.model import Dump, PythonException, Thread
from segvcatch.phrases import clip, count
from segvcatch.report.stack_lines import brief_stack_lines, stack_lines
from segvcatch.report.terminal import Line
from segvcatch.stack.exceptions import Chain, chains, exception_line, failing_chain
from segvcatch.stack.places import place

MAX_MESSAGE_LINES, MAX_LINE = 60, 1000
BRIEF_MESSAGE_LINES, BRIEF_LINE, BRIEF_OTHERS = 3, 300, 3
# A title, a frame with its source and locals, and the message.
LEAST_LINES = 6 + BRIEF_MESSAGE_LINES


class Traceback(NamedTuple):
    title: str
    exception: PythonException

    @property
    def stack(self) -> Thread:
        return Thread(frames=self.exception.frames, unwound=True)

    def message(self, most: int = MAX_MESSAGE_LINES, width: int = MAX_LINE) -> list[str]:
        """A message that holds a worker's traceback ends with its point, so both ends are kept."""
        one = self.exception
        lines = [line for line in f"{one.type}: {one.message}".removesuffix(": ").splitlines() if line.strip()]
        if len(lines) > most:
            kept = (most - 1) // 2
            lines = [*lines[: most - 1 - kept], f"… {count(len(lines) - most + 1, 'more line')}", *lines[-kept:]]
        return [clip(line, width) for line in lines]


def tracebacks(dump: Dump) -> list[Traceback]:
    """All of them. The exception that matters most is the last."""
    failing = failing_chain(dump)[:1]
    ordered = sorted(chains(dump), key=lambda chain: any(chain[0] is one for one in failing))
    return [one for chain in ordered for one in _of_chain(dump, chain)]


def _of_chain(dump: Dump, chain: Chain) -> list[Traceback]:
    titles = {"cause": "The cause of the next exception", "context": "Being handled when the next one was raised"}
    titles |= {"member": "A member of the exception group below", "uncaught": "Uncaught exception"}
    thread = next((one for one in dump.threads if one.thread_id == chain[0].thread_id), None)
    titles["handled"] = f"Being handled by {thread_label(dump, thread) if thread else 'a thread'}"
    return [Traceback(titles.get(one.relation, "Exception"), one) for one in reversed(chain)]


def exception_lines(dump: Dump, unfold: bool = False) -> list[Line]:
    """Each traceback comes after a blank line."""
    stacks = ((one, stack_lines(dump, one.stack, unfold=unfold)) for one in tracebacks(dump))
    return [line for one, stack in stacks for line in _block(one, stack, one.message())]


def brief_exception_lines(dump: Dump, budget: int, *, values: bool = True) -> list[Line]:
    """At most `budget` lines: the uncaught exception and its first cause with frames, and others on a line each."""
    everything = tracebacks(dump)
    chain = _of_chain(dump, failing) if (failing := failing_chain(dump)) and dump.event.kind == "exception" else []
    shown = [chain[0], chain[-1]] if len(chain) > 1 and budget >= 2 * LEAST_LINES + BRIEF_OTHERS + 1 else chain[-1:]
    others = [one for one in everything if not any(one.exception is each.exception for each in shown)]
    lines: list[Line] = [[]] if others else []
    for one in others[-BRIEF_OTHERS:]:
        text = " ".join(filter(None, [exception_line(one.exception), place(one.exception.frames)]))
        lines.append([(f"{one.title}: ", "faint"), (text, "plain")])
    room = (budget - len(lines)) // max(len(shown), 1)
    for one in shown:
        message = one.message(BRIEF_MESSAGE_LINES, BRIEF_LINE)
        stack = brief_stack_lines(dump, one.stack, max(room - 2 - len(message), 1), values=values)
        lines += _block(one, stack, message)
    return lines


def _block(traceback: Traceback, stack: list[Line], message: list[str]) -> list[Line]:
    title: Line = [(traceback.title, "strong"), (" (most recent call last):", "plain")]
    said: list[Line] = [[(line, "warning")] for line in message]
    return [[], title, *stack, *said]
