"""Replaces what is odd in the call's values: NaN, an index out of range, no elements, strides and the like."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from segvcatch.diagnosis.symptom import Symptom
from segvcatch.phrases import listing
from segvcatch.replay.written_value import Value, Variant
from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise
from segvcatch.why.script import Script

MAX_CHANGES = 24
# Many sound inputs have these.
_COMMON = ("array-layout", "none-input")


def promise(case: Case) -> Promise:
    return Promise.LIKELY if case.setup.script else Promise.NONE


def propose(case: Case) -> Iterator[Experiment]:
    script = case.script
    found = [(name, each) for name in script.variables for each in variants(case, name, script.variables)]
    if uncut := case.uncut:  # to cut one value may put another out of range
        before = {(name, each.change) for name in uncut.variables for each in variants(case, name, uncut.variables)}
        found = [(name, each) for name, each in found if (name, each.change) in before or name not in uncut.variables]
    found.sort(key=lambda pair: (not case.original.has_finding(pair[1].finding), pair[1].finding in _COMMON))
    # Where several values have the same oddity, any one of them may be enough for the crash.
    alike: dict[tuple[str, str], dict[str, Variant]] = {}
    for name, variant in found:
        alike.setdefault((variant.finding, variant.change.replace(f"`{name}`", "")), {}).setdefault(name, variant)
    singles = [{name: variant} for name, variant in found[:MAX_CHANGES]]
    for chosen in [*singles, *(each for each in alike.values() if len(each) > 1)]:
        finding, *words = zip(*(variant[:4] for variant in chosen.values()))
        oddity, change, remedy = (listing(texts, last=last) for texts, last in zip(words, ("or", "and", "and")))
        fixed = script.with_values({name: variant.fixed for name, variant in chosen.items()})
        placebos = {name: variant.placebo for name, variant in chosen.items() if variant.placebo}
        placebo = case.setup.with_script(script.with_values(placebos)) if placebos else None
        yield Experiment(
            finding[0], change, case.setup.with_script(fixed), f"when {oddity}", remedy, list(chosen), placebo
        )


def variants(case: Case, name: str, variables: Mapping[str, Value]) -> list[Variant]:
    context = _lengths(case.script.with_values(variables), name), case.original.symptom is Symptom.ARITHMETIC
    found = case.lab.do_task(case.setup, "vary", name, variables[name], context) or []
    return [Variant(*words, Value(*fixed), placebo and Value(*placebo)) for *words, fixed, placebo in found]  # type: ignore[call-arg]


def _lengths(script: Script, indexes: str) -> list[tuple[int, str]]:
    """What the variable `indexes` may point into: other arrays, or whatever a number in the call is the size of."""
    lengths = []
    for name, value in script.variables.items():
        axes = enumerate(value.lengths if name != indexes or not value.shape else ())
        lengths += [
            (length, f"{f'axis {axis} of ' * (len(value.lengths) > 1)}`{name}` (length {length:,})")
            for axis, length in axes
        ]
    small = {
        f"`{name}`": value.expression for name, value in script.variables.items() if not value.shape and not value.files
    }
    for label, source in {**small, "the call": script.code}.items():
        numbers = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        lengths += [(number, f"the {number:,} in {label}") for number in numbers if type(number) is int]
    return lengths
