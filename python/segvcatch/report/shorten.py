"""Chooses the rows of a stack that a short report shows."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from segvcatch.phrases import base_name, listing
from segvcatch.report.rows import Note, Row
from segvcatch.report.variable_lists import has_data
from segvcatch.stack.calls import Call

# Native calls between two Python frames that are worth a line, and those after the last Python frame.
MAX_BETWEEN, MAX_INNERMOST = 4, 10
# C++ that only passes a call on, and the inner steps of dlopen().
_GLUE = re.compile(
    r"operator\(\)|lambda|\{closure|^std::|^__gnu_cxx::|::impl::|[Dd]ispatch|callback_fn|function_ref|[wW]rap"
    r"|::call$|^pybind11::|^__Pyx_|_M_invoke|_M_run|^<?rayon(_core)?::|^core::ops::function::|^_?dl_|^call_init$|dlerror_run|dlopen_"
)
# The steps of an abort that say what kind it is.
_KIND_OF_ABORT = re.compile(r"^abort$|^std::terminate$|assert_fail$|chk_fail$|::panic_fmt$|__cxa_pure_virtual")


def shorten(
    rows: Sequence[Row], budget: int, height: Callable[[Row], int], failing: Sequence[Call] | None
) -> list[Row]:
    """The most informative of `rows` that fit in `budget` lines, with a note in place of each stretch left out.

    `failing` are the calls that only carry out an abort. It is None for a thread other than the event's, whose
    innermost native calls matter no more than its others.
    """
    if abort := next((call for call in failing or () if call.name == "abort"), None):
        rows = rows[: rows.index(abort) + 1]  # its own steps are the same every time
    scores = _scores(rows, failing)
    ranked = sorted(scores, key=lambda index: (scores[index], index), reverse=True)[: max(budget, 1)]
    while True:
        shown = _keep(rows, set(ranked), height)
        if len(ranked) <= 1 or sum(map(height, shown)) <= budget:
            return shown
        ranked.pop()


def _scores(rows: Sequence[Row], failing: Sequence[Call] | None) -> dict[int, float]:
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
    for index in (*python[-1:], *users[-1:]):
        if has_data(calls[index]):
            scores[index] += 14  # only the fault itself ranks higher
    for native, group in groupby(calls, lambda index: calls[index].frame.is_native):
        if native:
            run = list(group)
            scores.update(_native_scores(calls, run, failing if run[-1] == max(calls) else None))
    for index, row in enumerate(rows):
        if isinstance(row, Note):
            scores[index] = 80
            scores.update({above: max(scores.get(above, 0), 64) for above in range(index - min(row.span, 8), index)})
    if rows and failing is not None and not failing:
        scores[len(rows) - 1] = 110
    return scores


def _native_scores(calls: dict[int, Call], run: list[int], failing: Sequence[Call] | None) -> dict[int, float]:
    """`failing` is None unless the event is in this run of native calls."""
    scores: dict[int, float] = {}
    seen: set[str] = set()
    depth = 0
    for position in reversed(range(len(run))):
        call = calls[run[position]]
        if failing and call in failing:
            scores[run[position]] = 76 if _KIND_OF_ABORT.search(call.name) or position == 0 else 10
            continue
        entry = position == 0 or calls[run[position - 1]].module is not call.module
        informative = call.name not in seen and bool(call.name) and not _GLUE.search(call.label)
        score = 10.0
        if call.role != "runtime" and (informative or not depth):
            score = 95 if not depth else max(72 - 4 * depth, 30)
            depth += 1
        elif informative:
            score = 45
        if entry and (informative or position == 0):
            score = max(score, 78 if position == 0 or call.role == "runtime" else 60)
        if failing and not seen:
            score = 110  # it decided to abort
        scores[run[position]] = score / 2 if failing is None else score
        seen.add(call.name)
    limit = MAX_BETWEEN if failing is None else MAX_INNERMOST
    best = sorted(scores, key=lambda index: (scores[index], index), reverse=True)[:limit]
    return {index: scores[index] for index in best if (len(run) <= limit and not failing) or scores[index] > 10}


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
    places = dict.fromkeys(map(_place, calls))
    return f"{len(calls):,} more in {listing(list(places), 3)}" if calls else "more"


def _place(call: Call) -> str:
    if call.generator:
        return f"{call.generator.name}'s code"
    return (call.frame.module if call.frame.is_native else base_name(call.frame.file)) or "?"
