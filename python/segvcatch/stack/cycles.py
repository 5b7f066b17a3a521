"""Finds the recursions in a stack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from segvcatch.stack.calls import Call

MAX_PERIOD = 80  # calls in one turn; a compiler's or a parser's can take dozens
MIN_TURNS = 3
MIN_CALLS = 5  # folding fewer saves no line


class Cycle:
    """`calls[start:end]` repeat the `period` calls at `start`."""

    def __init__(self, calls: Sequence[Call], start: int, end: int, period: int, regular: bool) -> None:
        self.start, self.end, self.period = start, end, period
        span = calls[start:end]
        self.frames = sum(call.weight for call in span)
        self.omitted = sum(call.omitted for call in span)
        # Where only the ends of a deep stack were recorded, the turns in between are inferred from their frames.
        self.exact = regular and not self.omitted
        turn = sum(call.weight - call.omitted for call in span[:period])
        self.turns = round(self.frames / max(turn, 1)) if self.omitted else len(span) // period


def find_cycles(calls: Sequence[Call]) -> Iterator[Cycle]:
    """The cycles of `calls`, in order and without overlap."""
    numbers: dict[tuple[object, ...], int] = {}
    keys = [numbers.setdefault(call.identity, len(numbers)) for call in calls]
    start = 0
    while start < len(keys):
        period, regular_end = _longest_repeat(keys, start)
        if not period:
            start += 1
            continue
        # The same calls may go on out of step: past the frames that were not recorded, or on other data.
        members, end = set(keys[start : start + period]), regular_end
        while end < len(keys) and keys[end] in members:
            end += 1
        regular = end - regular_end < period
        if regular and not any(call.omitted for call in calls[regular_end:end]):
            end = regular_end
        yield Cycle(calls, start, end, period, regular)
        start = end


def _longest_repeat(keys: Sequence[int], start: int) -> tuple[int, int]:
    """The period that covers the most calls from `start` in whole turns, and where those end. 0 if there is none."""
    best, best_end = 0, start + MIN_CALLS - 1
    for period in range(1, min(MAX_PERIOD, (len(keys) - start) // MIN_TURNS) + 1):
        if keys[start + period] != keys[start] or (best and period % best == 0 and start + 2 * period <= best_end):
            continue
        end = start + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        turns = (end - start) // period
        if turns >= MIN_TURNS and start + turns * period > best_end:
            best, best_end = period, start + turns * period
    return best, best_end
