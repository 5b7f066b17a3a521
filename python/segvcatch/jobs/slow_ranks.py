"""Finds the ranks that the others keep waiting for: those whose samples are far more seldom in a collective.

Only shares of each rank's own time are compared, so the hosts' clocks do not matter. docs/watching.md has the rules.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from segvcatch.format.model import Frame
from segvcatch.format.samples import Samples
from segvcatch.stack.collectives import collective_frame

MIN_SHARE = 0.15  # of the time, that the others lose
MIN_SECONDS = 12  # of samples
_WINDOWS = (24, 60, math.inf)  # in seconds. The longer ones find less, and serve for long steps
_PARTS = 8  # of a window, in each of which the job must have gone on
_MIN_T = 4.5  # the loss, in standard errors among those parts
_CHANCE = 1e-3  # that the sampling alone singles out some rank of a job, at most
_COMPARED_RANKS = 8

_Line = tuple[str, str, int]  # the function, the file and the line


class Look(NamedTuple):
    age: float
    calls: int
    is_waiting: bool
    queued: float
    stack: tuple[_Line, ...]


@dataclass
class SlowRank:
    rank: int
    lost_share: float  # of their time, the others wait for it
    seconds: float  # over which that was measured
    frames: list[Frame]  # in which it spends most of the difference, innermost first


def looks_of(samples: Samples) -> list[Look]:
    """Oldest first. gloo's `send` and `recv` leave nothing in the flight recorder, and show only in the frames."""
    lines = {index: (one.function or "?", one.file or "", one.line or 0) for index, one in enumerate(samples.lines)}
    inside = {line for line in lines.values() if collective_frame([_frame(line)])}
    stacks = (tuple(lines[index] for index in one.stack if index in lines) for one in samples.taken)
    return [
        Look(one.age_ms / 1000, one.calls, one.waiting or not inside.isdisjoint(stack), one.queued_ms / 1000, stack)
        for one, stack in zip(samples.taken, stacks)
    ]


def _frame(line: _Line) -> Frame:
    return Frame("python", *line)


def waiting_share(looks: Sequence[Look]) -> float | None:
    """Of the last minute."""
    recent = [one.is_waiting for one in looks if one.age <= _WINDOWS[1]]
    return statistics.fmean(recent) if recent else None


class _Window:
    def __init__(self, looks: Sequence[Look], seconds: float) -> None:
        self.looks = [one for one in looks if one.age <= seconds]
        parts: list[list[Look]] = [[] for _ in range(_PARTS)]  # the latest first
        for look in self.looks:
            parts[min(max(int(look.age / seconds * _PARTS), 0), _PARTS - 1)].append(look)
        self.goes_on = all(part and part[0].calls < part[-1].calls for part in parts)
        self.waits = [statistics.fmean(one.is_waiting for one in part) if part else 0 for part in parts]
        self.waiting = statistics.fmean(self.waits)
        self.queued = (self.looks[-1].queued - self.looks[0].queued) / seconds if self.looks else 0


def slow_ranks(ranks: Mapping[int, Sequence[Look]]) -> list[SlowRank]:
    """`ranks` are those of one job."""
    ranks = {rank: looks for rank, looks in ranks.items() if looks and looks[0].age >= MIN_SECONDS}
    covered = min((looks[0].age for looks in ranks.values()), default=0)
    for seconds in sorted({min(one, covered) for one in _WINDOWS}) if len(ranks) > 1 else ():
        windows = {rank: _Window(looks, seconds) for rank, looks in ranks.items()}
        by_waiting = sorted((one for one in windows.values() if one.looks), key=lambda one: one.waiting)
        fast = by_waiting[2 * len(by_waiting) // 3 :]
        # Nobody waits for a rank that is slower than some, and yet waits for the slowest itself.
        suspects = {
            rank: one
            for rank, one in windows.items()
            if one.goes_on and one.waiting < by_waiting[0].waiting + MIN_SHARE
        }
        slow = [
            SlowRank(rank, fast[0].waiting - one.waiting, seconds, _extra_frames(one, fast[:_COMPARED_RANKS]))
            for rank, one in sorted(suspects.items())
            if _is_slower(one, fast[0], len(windows))
        ]
        if slow:
            return slow
    return []


def _is_slower(suspect: _Window, usual: _Window, ranks: int) -> bool:
    """Time in which it only lacked a processor is the machine's noise, and does not count."""
    noise = max(suspect.queued - usual.queued, 0)
    losses = [theirs - own - noise for theirs, own in zip(usual.waits, suspect.waits)]
    loss, both = statistics.fmean(losses), (usual.waiting + suspect.waiting) / 2
    error = math.sqrt(both * (1 - both) * (1 / len(suspect.looks) + 1 / len(usual.looks)))
    is_beyond_chance = loss > error * math.sqrt(2 * math.log(ranks / _CHANCE))
    is_steady = loss > _MIN_T * statistics.stdev(losses) / math.sqrt(_PARTS) and losses[0] + losses[1] > 0
    return loss >= MIN_SHARE and is_beyond_chance and is_steady


def _extra_frames(slow: _Window, others: Sequence[_Window]) -> list[Frame]:
    """The functions that each hold most of the time that it works more than the others, at their heaviest lines."""
    by_function: dict[tuple[str, str], float] = defaultdict(float)
    by_line: dict[_Line, float] = defaultdict(float)
    for window, weight in [(slow, 1.0), *((one, -1 / len(others)) for one in others)]:
        for look in (one for one in window.looks if not one.is_waiting):
            for function in {line[:2] for line in look.stack}:
                by_function[function] += weight / len(window.looks)
            for line in set(look.stack):
                by_line[line] += weight / len(window.looks)
    most = max(by_function.values(), default=0)
    if most < MIN_SHARE / 2:
        return []
    heavy = {function for function, extra in by_function.items() if 2 * extra > most}
    stacks = (
        tuple(dict.fromkeys(line[:2] for line in one.stack if line[:2] in heavy))
        for one in slow.looks
        if not one.is_waiting
    )
    functions = max(set(stacks), key=lambda stack: (len(stack), stack))
    return [_frame(max((line for line in by_line if line[:2] == one), key=by_line.__getitem__)) for one in functions]
