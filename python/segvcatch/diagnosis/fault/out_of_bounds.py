"""The access was past an end of an array."""

from __future__ import annotations

from math import inf, prod

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import signed
from segvcatch.diagnosis.fault.indexing import array_tie
from segvcatch.diagnosis.inputs.arrays import Array, arrays_in_reach
from segvcatch.diagnosis.inputs.call_inputs import call_inputs
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import STRAY_ACCESS
from segvcatch.diagnosis.wording import variable_label
from segvcatch.phrases import capital, count


@cause("out-of-bounds", STRAY_ACCESS)
def out_of_bounds(scene: Scene) -> Claim | None:
    facts, tie = scene.facts, array_tie(scene)
    if tie is None or (address := facts.bad_address) is None:
        return _beyond_its_memory(scene)
    buffer = tie.array.buffer
    element = signed(address - buffer.start) // tie.array.item_size
    beyond = element - (buffer.end - buffer.start) // tie.array.item_size
    if element < 0:
        distance = f"{count(-element, 'element')} before the start"
    else:
        distance = f"{count(beyond + 1, 'element') if beyond else 'just'} past the end"
    origin = _origin(scene, tie.array, element)
    return Claim(
        tie.link,
        f"Out-of-bounds {facts.access} {distance} of {tie.array.label}, {scene.words.where}{origin}.",
        [
            tie.evidence,
            tie.array.whereabouts,
            f"The {facts.access} is at {address:#x}, where element {element:,} would be.",
            *scene.words.fault_evidence(),
        ],
        "Check the indexes, sizes and offsets that this call is given against the array's shape. Compiled code checks "
        "no bounds unless it is told to: set NUMBA_BOUNDSCHECK=1 for Numba, or `boundscheck=True` in Cython.",
    )


def _origin(scene: Scene, array: Array, index: int) -> str:
    """Where the index came from, to end the sentence."""
    buffer, elements = array.buffer, prod(array.variable.shape or ())
    written = {index, index - elements} if index < 0 else {index}  # a negative index may have had the length added
    for each in call_inputs(scene):
        if each.elements and (found := written & {each.elements.minimum, each.elements.maximum}):
            return f": the index, {min(found):,}, is in {variable_label(each)}"
        if each.elements and (each.elements.nan or each.elements.infinite) and written & {-(1 << 31), -(1 << 63)}:
            return f": the index is what a NaN or an infinity of {variable_label(each)} converts to"
        if index < 0 and prod(each.shape or ()) >= 1 << 31:
            return f": {variable_label(each)} has more elements than a 32-bit index can count"
    is_dense = buffer.address == buffer.start and buffer.end - buffer.start == elements * array.item_size
    if not is_dense and 0 <= index - (buffer.address - buffer.start) // array.item_size < elements:
        return ": it is a view with strides, and the code took it for contiguous"
    return ""


def _beyond_its_memory(scene: Scene) -> Claim | None:
    """The fault is in an array by its shape, though its first element is in valid memory."""
    address, dump = scene.facts.data_address, scene.dump
    for array in arrays_in_reach(scene) if address is not None else ():
        is_short = (array.buffer.storage_bytes or inf) < array.buffer.end - array.buffer.start
        home = dump.mapping_at(array.buffer.address)
        if array.holds(address or 0) and home and home is not dump.mapping_at(address) and not is_short:
            return Claim(
                Link.IDENTITY,
                f"{capital(array.label)} reaches past its memory: its buffer has shrunk, or its shape and strides are "
                f"wrong; it was used {scene.words.where}.",
                [f"The fault is within it, and outside the mapping of its first element. {array.whereabouts}"],
                "Check the shape and strides that it was made with, as by `as_strided`, and look for a `resize`.",
            )
    return None
