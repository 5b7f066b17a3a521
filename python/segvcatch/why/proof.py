"""Decides whether a change ends a crash, allowing for chance and for the number of changes that were tried.

Changed and unchanged runs take turns, a changed one first. If the change did nothing, each crash would be as likely in
either. So the chance that the first k all fall on unchanged runs is at most 1 in 2**k, however often the job crashes.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment
from segvcatch.why.lab import UNCHANGED

FALSE_PROOFS = 0.01  # the most that chance may give, over all the changes
LEAST_CRASHES = 10
_MOST_RUNS_FOR_A_CRASH = 6  # one that is rarer cannot be proved within the limits
# A run that does not crash has all its work to do.
_LEAST_SECONDS, _SLOWER = 60, 20


class Result(NamedTuple):
    verdict: Literal["proved", "ruled out", "open"]
    text: str
    experiment: Experiment | None = None  # that was proved


def crashes_needed(changes_tried: int) -> int:
    return max(LEAST_CRASHES, math.ceil(math.log2(changes_tried / FALSE_PROOFS)))


def try_change(case: Case, experiment: Experiment, changes_tried: int) -> Result:
    lab, change, timeout = case.lab, experiment.change, _LEAST_SECONDS + _SLOWER * case.seconds
    control, as_it_is = experiment.control or (case.setup, UNCHANGED)
    needed, runs, crashes = crashes_needed(changes_tried), 0, 0
    while crashes < needed:
        changed = lab.run(experiment.changed, change, timeout)
        runs += 1
        if changed.fault:
            return Result("open" if experiment.is_partial else "ruled out", f"it still crashes {change}")
        if not changed.has_finished:  # doing less work proves nothing
            ending = (
                f"raises {changed.raised.type}" if changed.raised else "fails" if changed.status else "does not end"
            )
            return Result("open", f"{change} it {ending}")
        if runs == 1 and experiment.placebo:
            tries = range(1 if case.is_steady else _MOST_RUNS_FOR_A_CRASH)
            if not any(
                lab.fails_like(case.fault, experiment.placebo, f"a placebo for: {change}", timeout) for _ in tries
            ):
                return Result("open", f"{change} it does not crash, but nor does it with a placebo")
        crashes += bool(lab.fails_like(case.fault, control, as_it_is, timeout))
        if runs >= _MOST_RUNS_FOR_A_CRASH * (crashes + 1):
            return Result("open", f"{change} it does not crash, but {as_it_is} only {crashes} of {runs} runs do")
    return Result("proved", f"{crashes} of {runs} runs crash {as_it_is}, and 0 of {runs} {change}", experiment)
