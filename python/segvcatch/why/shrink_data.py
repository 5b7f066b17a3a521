"""Cuts a script's values down while it gives the same fault, in a number of runs that grows with their logarithm."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from segvcatch.replay.written_value import Value
from segvcatch.why.case import SMALLER, Case

Axes = Mapping[str, list[int]]  # by variable, those that are cut alike
Spans = list[tuple[int, int]]
_PRECISION = 64  # a large size is found to within this part of itself
_MARGIN = 8  # the reproducer keeps this part more than that
_UNIFORM = r"\.(zeros|ones|full)\(|^b?'[^']{1,4}' \* \d+$"
_FEW = 4  # elements, which read better than one
_MOST_PIECES = 16
_MOST_RUNS_FOR_GAPS = 32
LARGE = 256  # a length from which it tells something that no shorter one crashes


class Threshold(NamedTuple):
    """A large length, below which the crash did not come."""

    names: list[str]
    length: int
    unit: str
    is_for_any_values: bool  # it comes with equal values too

    @property
    def amount(self) -> str:
        return f"about {round(self.length, 3 - len(str(self.length))):,} {self.unit}"


def shrink_data(
    case: Case, is_allowed: Callable[[Mapping[str, Value]], bool], only_cuts: bool = False
) -> Threshold | None:
    """`is_allowed` tells whether the new values still have what was proved to be the cause."""
    deadline = case.lab.stage_deadline(case.seconds)

    def adopt(values: Mapping[str, Value]) -> bool:
        return bool(values) and is_allowed(values) and case.try_smaller(case.script.with_values(values))

    def keeps(axes: Axes, whole: Mapping[str, Value], spans: Spans) -> bool:
        return time.monotonic() < deadline and adopt(_cut(case, axes, whole, spans))

    thresholds = []
    for together in (True, False):
        for length, axes in _groups(case.script.variables, together):
            whole = case.script.variables
            if not (together or _is_shared(length, whole)):
                continue
            start, end = shrink_length(length, functools.partial(keeps, axes, whole))
            if LARGE <= (needed := end - start) < length:
                names = [name for name in axes if 0 in axes[name]]
                # The call may only be refusing less, so it must be seen to finish.
                if names and _finishes(case, _cut(case, axes, whole, [(start, end - 2 * (needed // _PRECISION))])):
                    thresholds.append(Threshold(names, needed, whole[names[0]].unit, False))
                # On the very edge, another machine or another environment would be spared.
                adopt(_cut(case, axes, whole, [(start, min(end + needed // _MARGIN, length))]))
    for name, value in case.script.variables.items():
        if _is_long(value) and not only_cuts and time.monotonic() < deadline:
            simpler = (Value(*fields) for fields in case.lab.do_task(case.setup, "simplify", name, value) or ())
            any(adopt({name: each}) for each in simpler if _length(each) < _length(value))
    if not thresholds:
        return None
    expressions = (case.script.variables[name].expression for name in thresholds[0].names)
    return thresholds[0]._replace(is_for_any_values=all(re.search(_UNIFORM, each) for each in expressions))


def _cut(case: Case, axes: Axes, whole: Mapping[str, Value], spans: Spans) -> dict[str, Value]:
    found = case.lab.do_task(case.setup, "cut", {name: (whole[name], axes[name]) for name in axes}, spans)
    return {name: Value(*fields) for name, fields in (found or {}).items()}


def _finishes(case: Case, values: Mapping[str, Value]) -> bool:
    return case.lab.run(case.setup.with_script(case.script.with_values(values)), SMALLER, case.timeout).has_finished


def _is_long(value: Value) -> bool:
    return bool(value.files) or len(value.expression) > 100


def _length(value: Value) -> float:
    return math.inf if value.files else len(value.expression)


def _groups(variables: Mapping[str, Value], together: bool) -> list[tuple[int, Axes]]:
    """Axes of one length probably belong together, as samples and their labels do. The longest come first."""
    groups: dict[object, tuple[int, dict[str, list[int]]]] = {}
    for name, value in variables.items():
        for axis, length in enumerate(value.shape if value.size > _FEW else ()):
            if length > 1:
                _, axes = groups.setdefault(length if together else (name, axis), (length, {}))
                axes.setdefault(name, []).append(axis)
    return sorted(groups.values(), key=lambda group: -group[0])


def _is_shared(length: int, variables: Mapping[str, Value]) -> bool:
    return sum(value.shape.count(length) for value in variables.values()) > 1


def shrink_length(length: int, keeps: Callable[[Spans], bool]) -> tuple[int, int]:
    """Keeps a half while one is enough, then finds the shortest start and end, and then drops pieces in between.

    Returns the span that is needed, which is empty if pieces could be dropped.
    """
    start, end = 0, length
    while end - start > _MOST_PIECES:  # each run that crashes then takes half as long as the last
        middle = (start + end) // 2
        if not (half := next((span for span in ((start, middle), (middle, end)) if keeps([span])), None)):
            break
        start, end = half
    rough = end - start
    end = start + _shortest(end - start, lambda size: keeps([(start, start + size)]))
    start = end - _shortest(end - start, lambda size: keeps([(end - size, end)]))
    if rough >= LARGE and end - start < rough // 4:  # the end was found only roughly
        end = start + _shortest(end - start, lambda size: keeps([(start, start + size)]))
    kept, pieces, runs = list(range(start, end)) if end - start < 1 << 20 else [], 4, 0
    while len(kept) > 2 and pieces <= _MOST_PIECES and runs < _MOST_RUNS_FOR_GAPS:
        before, step = len(kept), -(-(len(kept) - 2) // pieces)
        for at in reversed(range(1, before - 1, step)):
            rest = kept[:at] + kept[min(at + step, len(kept) - 1) :]
            runs += 1
            kept = rest if keeps(_spans(rest)) else kept
        if len(kept) * 4 > before * 3:  # it is the size that counts, or the pieces are too coarse
            pieces = pieces * 4 if step > 1 and before < LARGE else _MOST_PIECES + 1
    return (start, end) if len(kept) in (0, end - start) else (start, start)


def _shortest(length: int, is_enough: Callable[[int], bool]) -> int:
    """By bisection. It first tries the two answers that are the most common."""
    if length == 1 or is_enough(1):
        return 1
    low, high = 1, length
    if length > 2 and not is_enough(high := length - max(length // _PRECISION, 1)):
        low, high = high, length
    while high - low > (high // _PRECISION if high >= LARGE and low * 2 > high else 0) + 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def _spans(indexes: list[int]) -> Spans:
    starts = [index for at, index in enumerate(indexes) if at == 0 or indexes[at - 1] != index - 1]
    ends = [index + 1 for at, index in enumerate(indexes) if at == len(indexes) - 1 or indexes[at + 1] != index + 1]
    return list(zip(starts, ends))
