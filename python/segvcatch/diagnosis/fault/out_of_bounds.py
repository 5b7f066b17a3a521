"""The access was past an end of an array."""

from __future__ import annotations

from math import prod

from segvcatch.diagnosis.cause import Claim, cause
from segvcatch.diagnosis.facts import signed
from segvcatch.diagnosis.fault.indexing import array_tie
from segvcatch.diagnosis.inputs.call_inputs import call_inputs
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import STRAY_ACCESS
from segvcatch.diagnosis.wording import variable_label
from segvcatch.phrases import count


@cause("out-of-bounds", STRAY_ACCESS)
def out_of_bounds(scene: Scene) -> Claim | None:
    facts, tie = scene.facts, array_tie(scene)
    if tie is None or (address := facts.bad_address) is None:
        return None
    buffer = tie.array.buffer
    element = signed(address - buffer.start) // tie.array.item_size
    beyond = element - (buffer.end - buffer.start) // tie.array.item_size
    if element < 0:
        distance = f"{count(-element, 'element')} before the start"
    else:
        distance = f"{count(beyond + 1, 'element') if beyond else 'just'} past the end"
    return Claim(
        tie.link,
        f"Out-of-bounds {facts.access} {distance} of {tie.array.label}, {scene.words.where}{_origin(scene, element)}.",
        [
            tie.evidence,
            tie.array.whereabouts,
            f"The {facts.access} is at {address:#x}, where element {element:,} would be.",
            *scene.words.fault_evidence(),
        ],
        "Check the indexes, sizes and offsets that this call is given against the array's shape. Compiled code checks "
        "no bounds unless it is told to: set NUMBA_BOUNDSCHECK=1 for Numba, or `boundscheck=True` in Cython.",
    )


def _origin(scene: Scene, index: int) -> str:
    """Where the index came from, to end the sentence."""
    for each in call_inputs(scene):
        if each.elements and index in (each.elements.minimum, each.elements.maximum):
            return f": the index, {index:,}, is in {variable_label(each)}"
        if each.elements and (each.elements.nan or each.elements.infinite) and index in (-(1 << 31), -(1 << 63)):
            return f": the index is what a NaN or an infinity of {variable_label(each)} converts to"
        if index < 0 and prod(each.shape or ()) >= 1 << 31:
            return f": {variable_label(each)} has more elements than a 32-bit index can count"
    return ""
