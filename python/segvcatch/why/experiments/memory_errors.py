"""Runs under `hunt`. An access that it catches needs no counting, if it is what led to the crash."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.symptom import BAD_STATE
from segvcatch.why.faults import Fault
from segvcatch.why.lab import HUNTED, Lab
from segvcatch.why.proof import Result
from segvcatch.why.setups import HuntMode, Outcome, Setup

_OF_OBJECTS = ("freed-callback", "freed-python-object", "refcount-underflow")


class Caught(NamedTuple):
    setup: Setup
    fault: Fault
    outcome: Outcome


def may_be_memory_error(fault: Fault) -> bool:
    """A library that says why it gives up has not been corrupted."""
    return (
        bool(fault.symptom & BAD_STATE)
        and not fault.is_explained
        and not fault.has_finding("allocation-failed", "no-display", "gpu-error")
    )


def catch(lab: Lab, fault: Fault, setup: Setup, timeout: float, change: str = HUNTED) -> Caught | Result:
    """Guarding Python's objects is slow, so a job first goes without, unless they are suspected."""
    site = fault.scene.blame.site
    suspects_objects = site is None or site.role != "library" or fault.has_finding(*_OF_OBJECTS)
    modes: tuple[HuntMode, ...] = ("objects", "buffers") if setup.script or suspects_objects else ("buffers", "objects")
    result = Result("open", "under hunt it does not get as far as the crash")
    for mode in modes:
        outcome = lab.run(setup.hunted(mode), change, timeout)
        if outcome.has_finished and change == HUNTED:  # it is known to crash, so its data may be random
            outcome = lab.run(setup.hunted(mode), change, timeout)
        if (caught := outcome.fault) and caught.is_hunted:
            if caught.memory_error and fault.is_like(caught) and _does_harm(lab, fault, caught, setup, timeout):
                return Caught(setup.hunted(mode), caught, outcome)
            return Result(
                "open", f"hunt stops it at what may be another error: {caught.dump.findings[0].summary.rstrip('.')}"
            )
        if caught:
            result = Result("ruled out", "hunt finds no memory error before the crash")
        elif outcome.has_finished:
            result = Result("open", "under hunt it neither crashes nor makes a memory error")
        if mode == "objects" and outcome.status is not None:  # the other mode guards less
            break
    return result


def _does_harm(lab: Lab, fault: Fault, caught: Fault, setup: Setup, timeout: float) -> bool:
    """A library that only reads ahead, somewhere else, has not caused the crash."""
    if not caught.only_reads_past_end or fault.is_at_place_of(caught):
        return True
    further = lab.run(setup.hunted("slack"), f"{HUNTED}, with reads a little past a block allowed", timeout).fault
    return bool(
        further and further.memory_error and (further.is_at_place_of(caught) or not further.only_reads_past_end)
    )
