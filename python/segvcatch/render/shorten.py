"""Chooses the rows of a stack that a short report shows."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from segvcatch.render.rows import Note, Row
from segvcatch.stacks.calls import Call
from segvcatch.stacks.wording import base_name, listing

# Native calls between two Python frames that are worth a line, and those after the last Python frame.
MAX_BETWEEN, MAX_INNERMOST = 4, 10
# C++ that only passes a call on, and the inner steps of abort() and dlopen().
_GLUE = re.compile(
    r"operator\(\)|lambda|^std::(?!terminate)|^__gnu_cxx::|::impl::|[Dd]ispatch|callback_fn|function_ref|[wW]rap"
    r"|::call$|^pybind11::|^__Pyx_|pthread_kill|raise$|gsignal|__libc_message|_M_invoke|_M_run"
    r"|^_?dl_|^call_init$|dlerror_run|dlopen_"
)


def shorten(rows: Sequence[Row], budget: int, height: Callable[[Row], int]) -> list[Row]:
    """The most telling of `rows` that fit in `budget` lines, with a note in place of each stretch left out."""
    scores = _scores(rows)
    ranked = sorted(scores, key=lambda index: (scores[index], index), reverse=True)[: max(budget, 1)]
    while True:
        shown = _keep(rows, set(ranked), height)
        if len(ranked) <= 1 or sum(map(height, shown)) <= budget:
            return shown
        ranked.pop()


def _scores(rows: Sequence[Row]) -> dict[int, float]:
    """How much each row deserves a line, by its index. Rows that never do are left out."""
    scores: dict[int, float] = {}
    calls = {index: row for index, row in enumerate(rows) if isinstance(row, Call)}
    python = [index for index, call in calls.items() if not call.frame.is_native]
    users = [index for index in python if calls[index].is_users]
    for depth, index in enumerate(reversed(python)):
        scores[index] = 85 if depth == 0 else max(62 - 3 * depth, 20)
    for depth, index in enumerate(reversed(users)):
        scores[index] = max(scores[index], 90 if depth == 0 else max(70 - 2 * depth, 35))
    if users:
        scores[users[0]] = max(scores[users[0]], 65)
    for native, group in groupby(calls, lambda index: calls[index].frame.is_native):
        if native:
            run = list(group)
            scores.update(_native_scores(calls, run, innermost=run[-1] == max(calls)))
    for index, row in enumerate(rows):
        if isinstance(row, Note):
            scores[index] = 80
            scores.update({above: max(scores.get(above, 0), 64) for above in range(index - min(row.span, 8), index)})
    if rows:
        scores[len(rows) - 1] = 100
    return scores


def _native_scores(calls: dict[int, Call], run: list[int], innermost: bool) -> dict[int, float]:
    scores: dict[int, float] = {}
    depth, seen = 0, set()
    for position in reversed(range(len(run))):
        call = calls[run[position]]
        entry = position == 0 or calls[run[position - 1]].module is not call.module
        telling = call.name not in seen and bool(call.name) and not _GLUE.search(call.name)
        score = 10.0
        if call.role != "runtime" and (telling or not depth):
            score = 95 if not depth else max(72 - 4 * depth, 30)
            depth += 1
        elif telling:
            score = 45
        if entry and (telling or position == 0):
            score = max(score, 78 if position == 0 or call.role == "runtime" else 60)
        scores[run[position]] = score if innermost else score / 2
        seen.add(call.name)
    limit = MAX_INNERMOST if innermost else MAX_BETWEEN
    best = sorted(scores, key=lambda index: (scores[index], index), reverse=True)[:limit]
    return {index: scores[index] for index in best if len(run) <= limit or scores[index] > 10}


def _keep(rows: Sequence[Row], wanted: set[int], height: Callable[[Row], int]) -> list[Row]:
    shown: list[Row] = []
    for keep, group in groupby(range(len(rows)), wanted.__contains__):
        stretch = [rows[index] for index in group]
        if keep or (len(stretch) == 1 and height(stretch[0]) == 1):
            shown += stretch
        else:
            shown.append(Note(_left_out([row for row in stretch if isinstance(row, Call)])))
    return shown


def _left_out(calls: Sequence[Call]) -> str:
    frames = [call.frame for call in calls]
    places = dict.fromkeys((frame.module if frame.is_native else base_name(frame.file)) or "?" for frame in frames)
    return f"{len(calls):,} more in {listing(list(places), 3)}" if calls else "more"
