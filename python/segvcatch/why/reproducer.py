"""Checks a script in new processes, as a maintainer would run it, and writes it out."""

from __future__ import annotations

import ast
import platform
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segvcatch.format.printable import printable
from segvcatch.phrases import count
from segvcatch.why.case import Case
from segvcatch.why.faults import Fault
from segvcatch.why.script import Script
from segvcatch.why.setups import Conditions, Setup

MAX_LINES = 40
CHECKED = "the reproducer, in a new process"
_REPEATS = 100  # of a call that only damages the heap a little each time
_LEAST_SECONDS, _SLOWER = 60, 10


class Reproducer(NamedTuple):
    script: Script
    text: str
    fault: Fault
    needs_hunt: bool

    def write(self, folder: str) -> str:
        return self.script.write(folder, self.text)

    def describe(self, whole: Script) -> str:
        """Such as "9 lines, with 17 of the 200,000 rows of `x`". `whole` has the values before they were cut."""
        parts = [count(self.text.count("\n"), "line")]
        pairs = [
            (name, whole.variables[name], value)
            for name, value in self.script.variables.items()
            if name in whole.variables
        ]
        cut = [(name, old, new) for name, old, new in pairs if old.shape and new.shape and new.size < old.size]
        for name, old, new in sorted(cut, key=lambda each: -each[1].size)[:1]:
            is_by_rows = old.shape[1:] == new.shape[1:]
            kept, all_ = (new.shape[0], old.shape[0]) if is_by_rows else (new.size, old.size)
            parts.append(f"with {kept:,} of the {all_:,} {old.unit if is_by_rows else 'elements'} of `{name}`")
        parts += [f"and {count(len(self.script.data), 'file')} beside it"] if self.script.data else []
        return ", ".join(parts) + "; it crashes only under `segvcatch hunt`" * self.needs_hunt


class Checker:
    def __init__(self) -> None:
        self._versions: dict[str, str] = {}
        self._asked: set[str] = set()

    def check(self, case: Case, larger: Sequence[Script] = ()) -> Reproducer | None:
        """One that crashes by itself is better than a smaller one that needs `hunt`, so `larger` ones are tried too."""
        for script, hunts in self._choices(case, larger):
            if text := self._text(case, script, hunts):
                setup = Setup(script, case.setup.conditions if hunts else Conditions(), is_cold=True)
                if fault := self._confirm(case, setup, text):
                    return Reproducer(script, text, fault, hunts)
        return None

    def _choices(self, case: Case, larger: Sequence[Script]) -> Iterator[tuple[Script, bool]]:
        is_hunted = bool(case.setup.conditions.hunt)
        yield case.script, False
        yield from [(case.script.in_loop(f"for _ in range({_REPEATS})"), False)] if is_hunted else []
        yield from ((script, False) for script in larger if script != case.script)
        yield from [(case.script, True)] if is_hunted else []

    def _confirm(self, case: Case, setup: Setup, text: str) -> Fault | None:
        """A memory error or a race must crash in most runs."""
        is_by_chance = not case.is_steady or (case.setup.conditions.hunt and not setup.conditions.hunt)
        needed, misses_allowed = (3, int(not case.is_steady) * 3) if is_by_chance else (1, 0)
        while misses_allowed >= 0:
            outcome = case.lab.run(setup, CHECKED, _LEAST_SECONDS + _SLOWER * case.seconds, text)
            fault = outcome.fault
            if fault and (case.original.is_like(fault) or case.fault.is_like(fault) or fault.is_like(case.fault)):
                if not (needed := needed - 1):
                    return fault
            else:
                misses_allowed -= 1
        return None

    def _text(self, case: Case, script: Script, hunts: bool) -> str | None:
        nodes = (node for node in ast.walk(ast.parse(script.text())) if isinstance(node, (ast.Import, ast.ImportFrom)))
        modules = list(
            dict.fromkeys((getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in nodes)
        )
        if not self._asked.issuperset(["python", *modules]):
            self._versions |= case.lab.do_task(Setup(Script("")), "versions", modules) or {}
            self._asked.update(["python", *modules])
        versions = dict.fromkeys(self._versions[name] for name in ["python", *modules] if name in self._versions)
        signal = case.original.dump.crash_info.signal
        what = (
            "Makes a memory error, at which `segvcatch hunt reproduce.py` stops."
            if hunts
            else f"Crashes with {signal}."
        )
        comments = [printable(what), printable(f"{', '.join(versions)}, on Linux {platform.machine()}")]
        texts = (script.text(comments, is_spaced) for is_spaced in (True, False))
        return next((text for text in texts if len(text.splitlines()) <= MAX_LINES), None)
