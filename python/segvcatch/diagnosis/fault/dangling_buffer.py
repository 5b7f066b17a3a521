"""An array points at memory that was released or unmapped, and the fault is in it."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import NULL_ZONE
from segvcatch.diagnosis.inputs.arrays import Array, arrays_in_reach
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import STRAY_ACCESS, Symptom
from segvcatch.phrases import listing, size


@cause("dangling-buffer", Symptom.NULL_POINTER | STRAY_ACCESS)
def dangling_buffer(scene: Scene) -> Claim | None:
    address = scene.facts.data_address
    if address is None:
        return None
    arrays = [array for array in arrays_in_reach(scene) if array.holds(address)]
    return _released(scene, arrays, address) or _unmapped(scene, arrays, address)


def _released(scene: Scene, arrays: list[Array], address: int) -> Claim | None:
    """Any null dereference lies "in" a released tensor, so the call must have been given it, or be one of torch's."""
    is_in_torch = any(call.module and call.module.filename.startswith("libtorch") for call in scene.facts.natives)
    released = [array for array in arrays if _lacks_storage(array) and (array.is_operand or is_in_torch)]
    if not released:
        return None
    array = released[0]
    held = array.buffer.storage_bytes or 0
    state = f"holds only {size(held)}" if held else "has been released"
    evidence = [
        f"Its storage holds {size(held)}, and its shape needs {size(array.buffer.end - array.buffer.start)}.",
        *_other_suspects(released),
    ]
    advice = (
        "Find the code that resized it: sharding and offloading wrappers call `untyped_storage().resize_(0)`, and a "
        "`resize_` that raises may leave the new shape behind. Restore the tensor before this use, or release it later."
    )
    link = Link.PROOF if array.is_operand and is_in_torch else Link.IDENTITY
    return _finding(scene, link, array, address, f"whose storage {state}", evidence, advice)


def _lacks_storage(array: Array) -> bool:
    held = array.buffer.storage_bytes
    return held is not None and held < array.buffer.end - array.buffer.start


def _other_suspects(released: list[Array]) -> list[str]:
    first = released[0]
    labels = dict.fromkeys(array.label for array in released if array.is_operand == first.is_operand)
    others = [label for label in labels if label != first.label]
    return [f"The same holds for {listing(others)}, so the fault may be there instead."] if others else []


def _unmapped(scene: Scene, arrays: list[Array], address: int) -> Claim | None:
    arrays = [array for array in arrays if array.buffer.start >= NULL_ZONE]
    if not arrays or scene.facts.code != "SEGV_MAPERR":
        return None
    array = arrays[0]
    advice = (
        "Keep the owner of the memory, such as a SharedMemory, an mmap or a library's object, open and referenced "
        "for as long as any array uses it, or copy the array before the owner goes."
    )
    if scene.dump.mapping_at(array.buffer.address):
        return None  # the array is where it was, and only reaches too far
    evidence = ["Nothing is mapped at its first element either."]
    return _finding(scene, Link.PROOF, array, address, "whose memory is no longer mapped", evidence, advice)


def _finding(
    scene: Scene, link: Link, array: Array, address: int, state: str, evidence: list[str], advice: str
) -> Claim:
    return Claim(
        link,
        f"{scene.words.access_phrase} {array.label}, {state}, {scene.words.where}.",
        [
            f"The {scene.facts.access} is at {address:#x}, inside the array by its own shape.",
            array.whereabouts,
            *evidence,
            *scene.words.fault_evidence(),
        ],
        advice,
    )
