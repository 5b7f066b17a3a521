"""The call that crashed was given an array with no elements."""

from __future__ import annotations

from dataclasses import replace

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Finding, Local
from segvcatch.phrases import clip

ID = "empty-array"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    facts, site = scene.facts, scene.blame.site
    is_bad_index = facts.is_memory_fault and not facts.is_jump and facts.code != "BUS_ADRERR"
    if not (is_bad_index or (facts.is_fault and facts.signal == "SIGFPE")) or not site or site.role == "interpreter":
        return None
    arrays = [local for local in facts.arguments if local.shape is not None]
    empty = next((array for array in arrays if 0 in (array.shape or ())), None)
    if empty is None:
        return None
    advice = (
        "Skip the call when the array's size is 0, as after a slice beyond the end or a filter that matches nothing. "
        f"If that ends the crash, report the missing check to {scene.words.report_to}."
    )
    # An empty array that follows a full one is often a placeholder for a result or an option.
    if empty is not arrays[0]:
        return Finding(ID, "hint", f"The call was also given an empty array, {_label(empty)}.", [], advice)
    summary = f"An empty array, {_label(empty)}, was passed to code that may not check for one: it crashed"
    return Finding(ID, "likely", f"{summary} {scene.words.where}.", scene.words.fault_evidence(), advice)


def hint(scene: Scene) -> Finding | None:
    finding = find(scene)
    return finding and replace(finding, confidence="hint")


def _label(array: Local) -> str:
    name = f"`{clip(array.name, MAX_NAME)}`" if array.name else "a temporary"
    return f"{name} of shape {tuple(array.shape or ())}"
