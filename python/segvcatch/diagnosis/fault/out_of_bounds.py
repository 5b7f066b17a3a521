"""The access was past an end of an array."""

from __future__ import annotations

from segvcatch.diagnosis.fault.indexing import array_tie, signed
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import count

ID = "out-of-bounds"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    facts, tie = scene.facts, array_tie(scene)
    if tie is None or (address := facts.bad_address) is None:
        return None
    buffer = tie.array.buffer
    offset = signed(address - buffer.start)
    element = offset // tie.array.item_size
    beyond = element - (buffer.end - buffer.start) // tie.array.item_size + 1
    distance = (
        f"{count(-element, 'element')} before the start" if offset < 0 else f"{count(beyond, 'element')} past the end"
    )
    return Finding(
        ID,
        tie.confidence,
        f"Out-of-bounds {facts.access} {distance} of {tie.array.label}, {scene.words.where}.",
        [
            tie.array.whereabouts,
            f"The {facts.access} is at {address:#x}, where element {element:,} would be.",
            tie.evidence,
            *scene.words.fault_evidence(),
        ],
        "Check the indexes, sizes and offsets that this call is given against the array's shape. Compiled code checks "
        "no bounds unless it is told to: set NUMBA_BOUNDSCHECK=1 for Numba, or `boundscheck=True` in Cython.",
    )
