"""Puts what was proved into a finding."""

from __future__ import annotations

import ast
import re

from segvcatch.calls.syntax import last_name, mentioned_names
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.diagnosis.wording import line_of
from segvcatch.format.model import Finding
from segvcatch.phrases import capital, clip, listing
from segvcatch.stack.owners import owner
from segvcatch.why.faults import Fault
from segvcatch.why.investigation import Facts
from segvcatch.why.script import FILE_NAME, Script

_MAX_SPELLING = 60
_EFFECTS = {
    Symptom.NULL_POINTER: "uses a null pointer",
    Symptom.STACK_OVERFLOW: "overflows the stack",
    Symptom.HEAP_DAMAGED: "corrupts the heap",
    Symptom.ILLEGAL_INSTRUCTION: "meets an illegal instruction",
    Symptom.CXX_EXCEPTION: "aborts",
    Symptom.ASSERTION: "fails an assertion",
    Symptom.ABORT: "aborts",
}
_HUNTED_EFFECTS = {
    "buffer-overflow": "overruns a buffer",
    "use-after-free": "uses freed memory",
    "double-free": "frees memory twice",
}


def proved_finding(facts: Facts) -> Finding | None:
    """Its advice is the workaround that was tested, if one was."""
    caught = facts.memory_error.memory_error if facts.memory_error else None
    proof, original = facts.proof, facts.original
    if not original or not (caught or proof):
        return None
    access = _in_jobs_terms(caught.summary, facts) if caught else ""
    if caught and not proof:
        return Finding(
            caught.id, "certain", f"{access} {input_clue(facts)}".strip(), ["hunt stopped it at that access"], ""
        )
    assert proof
    assert proof.experiment
    experiment = proof.experiment
    effect = _HUNTED_EFFECTS.get(caught.id if caught else "") or _EFFECTS.get(original.symptom, "crashes")
    if (
        facts.whole
        and experiment.variables
        and (subject := _call_with(experiment.variables[0], facts.whole, facts.memory_error or original, original))
    ):
        summary = f"{subject} {effect} {_with_spellings(experiment.condition, facts.whole)}."
    else:
        summary = f"The job {effect} {original.scene.words.where}".rstrip() + f", {experiment.condition}."
    clue = _size_clue(facts) if experiment.finding != "oversized-input" else ""
    # An odd value says when the error comes, and other threads say why.
    id = caught.id if caught and experiment.variables else experiment.finding
    evidence = [proof.text, *([access.rstrip(".")] if access else [])]
    return Finding(id, "certain", f"{summary} {clue}".strip(), evidence, f"{capital(experiment.workaround)}.")


def _with_spellings(text: str, script: Script) -> str:
    """An argument that had no name has its parameter's, which the reader may not know."""
    for name, spelling in script.spellings.items():
        text = text.replace(f"`{name}`", f"`{name}` (that is, `{clip(spelling, _MAX_SPELLING)}`)", 1)
    return text


def input_clue(facts: Facts) -> str:
    """Where no value is proved to be the cause, what is left of them after shrinking still tells where to look."""
    script = facts.reproducer.script if facts.reproducer else Script("")
    arrays = {name: value for name, value in script.variables.items() if value.shape}
    call = next(filter(None, (_call_given(name, script) for name in arrays)), None)
    if facts.threshold or not call:
        return _size_clue(facts)
    shapes = listing([f"`{name}` of shape {tuple(value.shape)}" for name, value in arrays.items()], 3)
    # An earlier call only made what the failing one was given.
    is_failing = call.lineno >= ast.parse(script.code).body[-1].lineno
    subject = f"{_full_name(call.func, script)} still does so" if is_failing else "It still happens"
    return f"{subject} with {_with_spellings(shapes, script)}."


def _size_clue(facts: Facts) -> str:
    if not (threshold := facts.threshold):
        return ""
    names = listing([f"`{name}`" for name in threshold.names])
    return f"It takes {threshold.amount} of {names}{', whatever their values' * threshold.is_for_any_values}."


def _call_given(variable: str, script: Script) -> ast.Call | None:
    calls = [node for node in ast.walk(ast.parse(script.code)) if isinstance(node, ast.Call)]
    given = [
        call
        for call in calls
        if variable in mentioned_names([*call.args, *call.keywords]) and last_name(call.func) not in ("len", "print")
    ]
    if not (call := next(iter(given or [call for call in calls if variable in mentioned_names([call])]), None)):
        return None
    # The crash may be in a method of what that call returned.
    return next(outer for outer in calls if outer is call or call in ast.walk(outer.func))


def _call_with(variable: str, script: Script, fault: Fault, original: Fault) -> str | None:
    """Such as "scipy.spatial.cKDTree (scipy 1.10.1), called from train.py:41,"."""
    if not (call := _call_given(variable, script)):
        return None
    caller, site = original.scene.blame.python_caller, fault.scene.blame.site
    place = script.places.get(last_name(call.func)) or (caller and line_of(caller))
    whose = f" ({owner(fault.dump, site.module)})" if site and site.module and site.role == "library" else ""
    return f"{_full_name(call.func, script)}{whose}{f', called from {place},' if place else ''}"


def _full_name(callee: ast.expr, script: Script) -> str:
    if isinstance(callee, ast.Attribute):
        return f"{_full_name(callee.value, script)}.{callee.attr}"
    if isinstance(callee, ast.Call):
        return f"{_full_name(callee.func, script)}(…)"
    name = ast.unparse(callee)
    for [node] in (ast.parse(line).body for line in script.imports):
        if isinstance(node, (ast.Import, ast.ImportFrom)) and (node.names[0].asname or node.names[0].name) == name:
            return ".".join(filter(None, [getattr(node, "module", None), node.names[0].name]))
    return name


def _in_jobs_terms(sentence: str, facts: Facts) -> str:
    """The lines of a script that was only a step on the way mean nothing to the reader, so they become the job's."""
    source = facts.memory_error.source if facts.memory_error else ""
    script = facts.whole or (facts.reproducer.script if facts.reproducer else None)
    places = {
        node.lineno: script.places[last_name(node.func)]
        for node in ast.walk(ast.parse(source))
        if script and isinstance(node, ast.Call) and last_name(node.func) in script.places
    }
    return re.sub(rf"{re.escape(FILE_NAME)}:(\d+)", lambda match: places.get(int(match[1]), "the reproducer"), sentence)
