"""Keeps the runs within the user's limits, counts them, and shows progress."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

from segvcatch.phrases import count
from segvcatch.report.terminal import warn
from segvcatch.why.faults import Fault
from segvcatch.why.runner import Runner
from segvcatch.why.setups import Outcome, Setup

UNCHANGED, HUNTED = "as it is", "under hunt"
_TASK_SECONDS = 60
_STAGE_SECONDS, _RUNS_IN_A_STAGE = 45, 4


class LimitReached(Exception):
    """Its text says which."""


@dataclass
class Tally:
    runs: int = 0
    failures: int = 0


class Lab:
    def __init__(self, runner: Runner, most_job_runs: int, seconds: float) -> None:
        self.runner = runner
        self.tallies: dict[str, Tally] = {}
        self.job_runs = 0
        self._most_job_runs, self._seconds = most_job_runs, seconds
        self._deadline = math.inf
        self._has_announced = False

    def start_clock(self) -> None:
        """The job's first run does not count, however long it takes."""
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def stage_deadline(self, run_seconds: float = 0) -> float:
        """When a search or a shrinking should settle for what it has."""
        wanted = max(_STAGE_SECONDS, self._seconds / 10, _RUNS_IN_A_STAGE * run_seconds)
        return time.monotonic() + min(wanted, self.seconds_left / 2)

    def announce_reruns(self, reason: str, seconds: float) -> None:
        if seconds > self.seconds_left:
            raise LimitReached(f"another run of the job, of {seconds:.0f} s, would not fit in --time")
        self._check_job_runs()
        if not self._has_announced:
            most = count(self._most_job_runs - self.job_runs, "time")
            warn(f"{reason}, so the whole job will run again, with its side effects, up to {most}. Ctrl-C stops that.")
        self._has_announced = True

    def _check_job_runs(self) -> None:
        if self.job_runs >= self._most_job_runs:
            raise LimitReached(f"the job has run {count(self.job_runs, 'time')}, which is all that --runs allows")

    def _timeout(self, seconds: float) -> float:
        if self.seconds_left <= 0:
            raise LimitReached("the time that --time allows is over")
        return min(seconds, self.seconds_left)

    def run(self, setup: Setup, change: str, timeout: float, text: str | None = None) -> Outcome:
        timeout = self._timeout(timeout)
        if setup.script is None:
            self._check_job_runs()
            self.job_runs += 1
        outcome = self.runner.run(setup, timeout, text)
        if outcome.status is None and not outcome.fault:
            self._timeout(timeout)  # a run that the limit cut short shows nothing
        tally = self.tallies.setdefault(change if setup.script else f"the job {change}", Tally())
        tally.runs += 1
        tally.failures += bool(outcome.fault)
        return outcome

    def fails_like(self, fault: Fault, setup: Setup, change: str, timeout: float) -> Outcome | None:
        outcome = self.run(setup, change, timeout)
        return outcome if outcome.fault and fault.is_like(outcome.fault) else None

    def do_task(self, setup: Setup, task: str, *arguments: object, runs_script: bool = False) -> Any:
        return self.runner.do_task(Setup(setup.script), task, arguments, self._timeout(_TASK_SECONDS), runs_script)
