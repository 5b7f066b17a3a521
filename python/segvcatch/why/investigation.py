"""The steps from a crash to its cause. What is known so far is always in `facts`, so any step may be the last."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from segvcatch.calls.syntax import blocks_of
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.format.call_file import SAVED
from segvcatch.format.file_names import call_path
from segvcatch.replay.written_value import Value
from segvcatch.report.headline import event
from segvcatch.report.terminal import warn
from segvcatch.stack.callers import calling_thread
from segvcatch.stack.places import users_frame
from segvcatch.store.saved_calls import copy_if_trusted, read_summary
from segvcatch.why.case import SMALLER, Case
from segvcatch.why.experiments import FAMILIES, odd_values, sizes
from segvcatch.why.experiments.experiment import Experiment, Promise
from segvcatch.why.experiments.memory_errors import catch, may_be_memory_error
from segvcatch.why.faults import Fault
from segvcatch.why.freezing import freeze
from segvcatch.why.lab import HUNTED, UNCHANGED, Lab, Tally
from segvcatch.why.proof import Result, try_change
from segvcatch.why.reproducer import Checker, Reproducer
from segvcatch.why.script import Script
from segvcatch.why.search import Search
from segvcatch.why.setups import Outcome, Setup
from segvcatch.why.shrink_code import shrink_code
from segvcatch.why.shrink_data import Threshold, shrink_data

_TRIES_FOR_A_CRASH = 5
_SHORT_JOB_SECONDS = 60
_LEAST_HUNT_SECONDS, _HUNT_SLOWER = 60, 30


@dataclass
class Facts:
    job: Outcome | None = None  # its latest unchanged run
    original: Fault | None = None
    why_no_reproducer: str = ""
    whole: Script | None = None  # the script of the experiments
    uncut: Script | None = None  # as in a Case
    reproducer: Reproducer | None = None
    memory_error: Fault | None = None
    results: list[Result] = field(default_factory=list)
    threshold: Threshold | None = None
    stopped_by: str = ""

    @property
    def proof(self) -> Result | None:
        return next((result for result in self.results if result.verdict == "proved"), None)


class Investigation:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._checker = lab, Checker()
        self.facts = Facts()

    def of_command(self) -> None:
        lab, facts = self._lab, self.facts
        for number in range(_TRIES_FOR_A_CRASH):
            facts.job = job = lab.run(Setup(None), UNCHANGED, float("inf"))
            lab.start_clock()
            if not job.has_finished or job.seconds > _SHORT_JOB_SECONDS or number == _TRIES_FOR_A_CRASH - 1:
                break
            lab.announce_reruns("it did not crash", job.seconds)
        if not job.fault:
            return
        facts.original = job.fault
        warn(f"it crashed: {event(job.fault.dump)} {job.fault.scene.words.where}".rstrip())
        case = self._from_saved_call(job.dump_path, job.fault)
        if not case:
            lab.announce_reruns(f"there is no reproducer yet ({facts.why_no_reproducer})", job.seconds)
            case = self._from_reruns(
                Case(lab, job.fault, Setup(None).with_change("shuffle_heap"), job.fault, job.seconds, False)
            )
        self._explain(case)

    def of_dump(self, path: str, fault: Fault) -> None:
        self._lab.start_clock()
        self.facts.original = fault
        if fault.memory_error:
            self.facts.memory_error = fault
            self._lab.tallies["the dump's own run, under hunt"] = Tally(1, 1)
        if case := self._from_saved_call(path, fault):
            self._explain(case)

    def _from_saved_call(self, dump_path: str, fault: Fault) -> Case | None:
        path, copy = call_path(dump_path), self._lab.runner.path("saved.call")
        summary = read_summary(path, fault.dump.id)
        if not os.path.lexists(path) or not (summary or SAVED).startswith(SAVED):
            self.facts.why_no_reproducer = f"the call was {summary or 'not saved'}"
            return None
        copy_if_trusted(path, fault.dump.id, copy)
        return self._search(copy, fault, "the saved call gave no such crash by itself")

    def _search(self, path: str, wanted: Fault, otherwise: str) -> Case | None:
        if not self._lab.runner.confine:
            self.facts.why_no_reproducer = (
                "a replay could damage your files here, with neither Landlock nor user namespaces"
            )
            return None
        warn("replaying the saved call")
        case = Search(self._lab, path, self.facts.original or wanted, wanted).find()
        self.facts.why_no_reproducer = otherwise
        return case

    def _from_reruns(self, job: Case) -> Case:
        """The call that is to blame may be an earlier one, or it may have changed its arguments before it crashed."""
        if self._try_families(job, Promise.FIRST):
            return job
        if caught := self._hunt(job):
            return (caught.dump_path and self._from_saved_call(caught.dump_path, job.fault)) or job
        if not self._lab.runner.confine:
            return job
        dump = job.original.dump
        frame = users_frame((calling_thread(dump) or job.original.scene.facts.thread).frames)
        start, setup = self._lab.runner.path("before-"), Setup(None)
        if dump.python.state != "running":
            setup = setup.with_change("save_at_exit", start, self._lab.runner.inputs)
        elif frame:
            setup = setup.with_change("save_before", frame.file, frame.line, start, self._lab.runner.inputs)
        else:
            return job
        warn("running the job once more, to save the call beforehand")
        again = self._lab.fails_like(job.fault, setup, "with the call saved beforehand", self._hunt_timeout(job))
        if again and again.fault and os.path.exists(path := f"{start}{again.fault.dump.pid}"):
            return self._search(path, job.fault, self.facts.why_no_reproducer) or job
        return job

    def _explain(self, case: Case) -> None:
        facts = self.facts
        if case.setup.script is None:
            if not facts.proof:
                self._try_the_rest(case)
            return
        found = case.script
        facts.results = [result for result in facts.results if result.experiment]  # the others are tried anew
        facts.memory_error = case.fault if case.fault.memory_error else facts.memory_error
        if case.is_slow and any(value.shape for value in found.variables.values()):
            self._cut_first(case)
        # A race, or damage to the heap, is tested on all its work, since each statement that goes makes it rarer.
        is_by_chance = case.fault.is_shared_with_threads or bool(
            (case.original.symptom | case.fault.symptom) & Symptom.HEAP_DAMAGED
        )
        if not is_by_chance:
            self._shrink_code(case)
        if not self._try_families(case, Promise.FIRST):
            self._hunt(case)
        if case.fault.is_hunted and not case.fault.is_shared_with_threads:
            self._narrow(case)
        if is_by_chance or case.fault.is_hunted:
            self._shrink_code(case)
        if not case.fault.is_shared_with_threads and not case.setup.is_cold:
            freeze(case)
        whole = case.setup
        facts.whole, facts.uncut = case.script, case.uncut
        if not facts.proof:
            self._try_the_rest(case)
        if any(value.shape or value.files for value in case.script.variables.values()):
            warn("shrinking the values")
            facts.threshold = shrink_data(case, lambda values: self._keeps_cause(case, values)) or facts.threshold
        self._offer(case, [facts.whole, *[found] * (not case.uncut)])
        if facts.threshold and not facts.proof and (experiment := sizes.in_pieces(whole, facts.threshold)):
            case.setup = whole
            self._try(case, [experiment])

    def _cut_first(self, case: Case) -> None:
        """Twenty runs of a slow call would not fit in the time."""
        warn("shrinking the values first, since each run is slow")
        case.uncut = case.script
        self.facts.threshold = shrink_data(case, lambda _: True, only_cuts=True)
        if case.script != case.uncut:
            case.seconds = self._lab.run(case.setup, SMALLER, case.timeout).seconds

    def _narrow(self, case: Case) -> None:
        """The job may have crashed long after the bad call, so that call is saved anew where hunt stops it."""
        if not any(map(blocks_of, case.script.statements)):
            return
        saving = case.setup._replace(conditions=case.setup.conditions._replace(saves_call=True))
        outcome = self._lab.fails_like(case.fault, saving, HUNTED, self._hunt_timeout(case))
        if outcome and os.path.exists(path := call_path(outcome.dump_path)):
            narrow = Search(self._lab, path, case.original, case.fault, case.script).find()
            if narrow and len(narrow.script.code) < len(case.script.code):
                case.setup, case.seconds = narrow.setup, narrow.seconds

    def _shrink_code(self, case: Case) -> None:
        warn("shrinking the script")
        shrink_code(case)
        if not self.facts.reproducer:
            self._offer(case, [])

    def _offer(self, case: Case, larger: list[Script]) -> None:
        facts, earlier = self.facts, self.facts.reproducer
        if not (earlier and earlier.script == case.script):
            warn("checking the reproducer in a new process")
            facts.reproducer = self._checker.check(case, larger) or earlier
        facts.why_no_reproducer = "the script that crashes is too long, or does not crash in a new process"

    def _hunt_timeout(self, case: Case) -> float:
        return min(_LEAST_HUNT_SECONDS + _HUNT_SLOWER * case.seconds, self._lab.seconds_left / 3)

    def _hunt(self, case: Case) -> Outcome | None:
        """If `hunt` catches the error, then all later runs are hunted, which makes them sure."""
        if case.fault.is_hunted or not may_be_memory_error(case.fault):
            return None
        warn("running it under hunt")
        caught = catch(self._lab, case.fault, case.setup, self._hunt_timeout(case))
        if isinstance(caught, Result):
            self.facts.results.append(caught)
            return None
        case.setup, case.fault, outcome = caught
        self.facts.memory_error = case.fault
        case.seconds, case.is_steady = outcome.seconds, not case.fault.is_shared_with_threads
        return outcome

    def _try_the_rest(self, case: Case) -> None:
        """Once the cause is known, only a change that the evidence points to is worth its runs."""
        is_known = self.facts.memory_error or case.original.is_explained
        self._try_families(case, Promise.LIKELY, *([] if is_known else [Promise.POSSIBLE]))

    def _try_families(self, case: Case, *promises: Promise) -> bool:
        families = [family for promise in promises for family in FAMILIES if family.promise(case) is promise]
        return self._try(case, (experiment for family in families for experiment in family.propose(case)))

    def _try(self, case: Case, experiments: Iterable[Experiment]) -> bool:
        """Stops at the first proof."""
        results = self.facts.results
        for experiment in experiments:
            warn(f"trying it {experiment.change}")
            results.append(try_change(case, experiment, len(results) + 1))
            if results[-1].verdict == "proved":
                return True
        return False

    def _keeps_cause(self, case: Case, values: Mapping[str, Value]) -> bool:
        experiment = self.facts.proof.experiment if self.facts.proof else None
        changed = [name for name in experiment.variables if name in values] if experiment else []
        whole = self.facts.whole or case.script
        variants = (odd_values.variants(case, name, {**whole.variables, name: values[name]}) for name in changed)
        return not experiment or all(any(each.finding == experiment.finding for each in some) for some in variants)
