"""Finds, among the scripts of a saved call, the shortest that gives the job's fault again."""

from __future__ import annotations

import ast
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

from segvcatch.calls.syntax import IMPORTS, blocks_of
from segvcatch.diagnosis.symptom import BAD_MEMORY, Symptom
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.replay.written_value import Value
from segvcatch.store.saved_calls import SavedScript, read_scripts
from segvcatch.why.case import Case
from segvcatch.why.experiments.memory_errors import Caught, catch
from segvcatch.why.faults import Fault
from segvcatch.why.job_files import with_missing_file, with_own_files
from segvcatch.why.lab import Lab
from segvcatch.why.script import Script
from segvcatch.why.setups import Outcome, Setup

REPLAYED = "the saved call, replayed"
_SECONDS = 30  # a loop that takes longer is the job's own, and no reproducer
_SPARE_BYTES = 2 << 30  # for hunt, or a larger stack
_MAX_REPAIRS = 8
_TRIES_BY_CHANCE = 3
_STEADY_RUNS = 3
_SECONDS_FOR_PLAINER = 10
_SHORT, _COST_OF_PICKLE, _COST_OF_PRIVATE_CALL = 12, 13, 8  # in lines
_AFTER_DAMAGE = BAD_MEMORY & ~Symptom.NULL_POINTER


def _lifetime(dump: Dump) -> float:
    began, crashed = seconds(dump.process.armed_time), seconds(dump.time)
    return crashed - began if began and crashed else 0


def _cost(script: Script) -> int:
    is_private = bool(re.search(r"(^|[ .])_\w+\(", script.code.rpartition("\n")[2]))
    return script.code.count("\n") + _COST_OF_PICKLE * script.is_opaque + _COST_OF_PRIVATE_CALL * is_private


class Search:
    """`path` is a trusted copy of the saved call. `within` is the script that made the call, if the job did not."""

    def __init__(self, lab: Lab, path: str, original: Fault, wanted: Fault, within: Script | None = None) -> None:
        self._lab, self._path, self._original, self._wanted = lab, path, original, wanted
        self._origin, self._saved = read_scripts(path)
        self._environment = lab.runner.replay_like(self._origin) if self._origin and not within else {}
        self._job_folder = self._origin.folder if self._origin else "/"
        used = original.dump.process.memory
        lab.runner.replay_bytes = 2 * ((used and used.resident_bytes) or 0) + _SPARE_BYTES
        if within:
            self._job_folder = tempfile.mkdtemp(dir=lab.runner.path("values"))
            within.write(self._job_folder)
            self._environment = dict(within.environment)
            self._saved = [saved._replace(places=dict(within.places)) for saved in self._saved]
        self._values: dict[tuple[str, int], Value | None] = {}

    def find(self) -> Case | None:
        """A short one that is all source is worth a little more searching."""
        deadline, found = self._lab.stage_deadline() + _SECONDS, None
        for case in self._attempts():
            if case and (not found or _cost(case.script) < _cost(found.script)):
                found, deadline = case, min(deadline, time.monotonic() + _SECONDS_FOR_PLAINER)
            if (found and _cost(found.script) <= _SHORT) or time.monotonic() > deadline:
                break
        if found and not found.is_slow:
            runs = (self._replay(found.setup, found.fault) for _ in range(_STEADY_RUNS - 1))
            found.is_steady = found.is_steady and all(runs)
        return found

    def _attempts(self) -> Iterator[Case | None]:
        scripts: list[Script] = []
        wanted = self._wanted
        # Damage to the heap may take the job's whole loop to show, where hunt needs one call.
        hunts_at_once = wanted.is_hunted or (wanted.symptom & _AFTER_DAMAGE and not self._may_race)
        for loaded in filter(None, map(self._load, self._saved)):
            if isinstance(loaded.statements[-1], IMPORTS):
                yield self._attempt(self._with_all_imports(loaded))[1]
                return
            script, case = self._attempt(Setup(loaded))
            yield case
            scripts += [script] if script else []
            yield self._hunt(script) if script and hunts_at_once and not case else None
        if wanted.symptom & BAD_MEMORY and not hunts_at_once:
            yield from map(self._hunt, scripts)
        # A crash at the exit needs a process of its own, and one between two libraries needs both.
        if scripts and not self._wanted.is_hunted:
            yield self._attempt(Setup(max(scripts, key=lambda script: len(script.code)), is_cold=True))[1]
            yield self._attempt(self._with_all_imports(scripts[0]))[1]

    def _hunt(self, script: Script) -> Case | None:
        caught = catch(self._lab, self._wanted, Setup(script), _SECONDS, REPLAYED)
        if not isinstance(caught, Caught):
            return None
        return Case(self._lab, self._original, caught.setup, caught.fault, caught.outcome.seconds, not self._may_race)

    @property
    def _may_race(self) -> bool:
        return self._original.may_depend_on_timing

    def _with_all_imports(self, script: Script) -> Setup:
        packages, folders = (self._origin.packages, self._origin.folders) if self._origin else ([], [])
        return Setup(
            replace(script, first_imports=[f"import {name}" for name in packages], folders=folders), is_cold=True
        )

    def _load(self, saved: SavedScript) -> Script | None:
        script = Script(saved.code, {}, saved.imports, (), saved.folders, self._environment, {}, saved.places)
        for name, place in saved.variables.items():
            if (name, place) not in self._values:
                # To write a damaged value as source may crash, where to pickle it does not.
                tries = (
                    self._lab.do_task(Setup(script), "load", self._path, name, place, each) for each in (False, True)
                )
                self._values[name, place] = next((Value(*fields) for fields in tries if fields), None)
            if not (value := self._values[name, place]):
                return None
            script = script.with_values({name: value})
        try:
            return with_own_files(script, self._job_folder)
        except SyntaxError:  # the job's Python may be newer than ours
            return None

    def _timeout(self, setup: Setup) -> float:
        """One call may have taken all of the job's time."""
        is_one_call = setup.script and not any(map(blocks_of, setup.script.statements))
        lifetime = _lifetime(self._original.dump) if is_one_call else 0
        return max(_SECONDS, min(2 * lifetime, self._lab.seconds_left / 3))

    def _replay(self, setup: Setup, fault: Fault) -> Outcome | None:
        return self._lab.fails_like(fault, setup, REPLAYED, _SECONDS)

    def _attempt(self, setup: Setup) -> tuple[Script | None, Case | None]:
        """Also returns the script as it was repaired, unless it cannot run to its end."""
        tries = 0
        for _ in range(_MAX_REPAIRS):
            outcome = self._lab.run(setup, REPLAYED, self._timeout(setup))
            if outcome.fault and self._wanted.is_like(outcome.fault):
                is_steady = not tries and not self._may_race
                return setup.script, Case(self._lab, self._original, setup, outcome.fault, outcome.seconds, is_steady)
            if outcome.raised and not outcome.fault and setup.script:
                if not (script := self._repaired(setup.script, outcome)):
                    return None, None
                setup = setup.with_script(script)
                continue
            tries += 1
            if outcome.status is None or tries == _TRIES_BY_CHANCE or not (self._may_race or outcome.fault):
                return setup.script if outcome.status is not None else None, None
        return None, None

    def _repaired(self, script: Script, outcome: Outcome) -> Script | None:
        """With the file that it missed, or without the earlier statement that raised, such as one that logs."""
        assert outcome.raised
        missing = outcome.raised.missing_file
        if missing and (supplied := with_missing_file(script, missing, self._job_folder)):
            return supplied
        statements = script.statements
        written = ast.parse(script.text()).body[-len(statements) :]
        for index, statement in enumerate(written[:-1]):
            if any(statement.lineno <= line <= (statement.end_lineno or 0) for line in outcome.raised.lines[:1]):
                return script.with_statements(statements[:index] + statements[index + 1 :])
        # What the call had begun to write may be in its way.
        return replace(script, files={}) if script.files and not missing else None
